"""Expands a workflow into jobs, and decides which runs when."""
