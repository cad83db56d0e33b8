"""The API check: what users of an earlier version would find broken in these wheels."""
