"""Turns a project's table into a workflow, plans that workflow's jobs, and judges their results at its gate."""
