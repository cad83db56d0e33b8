"""Writes a first table for a project, from what its own files say."""
