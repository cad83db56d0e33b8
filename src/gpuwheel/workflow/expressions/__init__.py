"""What stands between `${{` and `}}`."""
