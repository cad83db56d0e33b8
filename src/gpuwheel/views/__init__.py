"""Renders results for people. Names and messages are untrusted text in every view."""
