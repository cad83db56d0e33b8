"""GPUs, toolkit releases, and the rules for which code runs where."""
