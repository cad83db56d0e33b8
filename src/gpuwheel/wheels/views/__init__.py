"""Renders plans, builds, audits, tests and releases. Names and messages are untrusted text in every view."""
