"""Reads binaries and wheels without loading them. Every input is untrusted."""
