"""Reads a job's steps, without running them, to find what they need beyond a sandbox."""
