"""Processes a job's output: workflow commands, secrets and problem matchers."""
