"""Compilers, GPU toolkits and Python interpreters, and what differs between vendors and between host systems."""
