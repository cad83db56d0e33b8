"""The build cache: whole cells, and under them single compilations."""
