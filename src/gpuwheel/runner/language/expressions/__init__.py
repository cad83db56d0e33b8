"""Parses and evaluates expressions, which are what stands between `${{` and `}}`."""
