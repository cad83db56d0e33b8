"""The frameworks that extensions are built against."""
