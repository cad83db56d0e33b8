"""Compilers, CUDA toolkits and Python interpreters from conda-forge."""
