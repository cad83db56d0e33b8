"""Runs, their logs and their artifacts: SQLite beside a folder of content-addressed files."""
