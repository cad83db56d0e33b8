"""Runs one job: its shell, its container and its steps."""
