"""The host systems."""
