"""Turns cells into audited, loaded and tested wheels."""
