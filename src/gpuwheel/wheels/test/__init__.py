"""Installs a built wheel in a clean environment, loads it, and runs its tests."""
