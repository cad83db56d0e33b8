"""The web pages of runs: the server, and the same pages as one file."""
