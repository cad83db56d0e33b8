"""CI for GPU Python packages."""

__version__ = "0.1.0"
