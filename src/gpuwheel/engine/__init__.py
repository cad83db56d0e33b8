"""Runs workflows on this machine."""
