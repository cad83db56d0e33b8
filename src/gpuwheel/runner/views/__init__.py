"""Renders runs and fleets. Names and messages are untrusted text in every view."""
