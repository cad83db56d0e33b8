"""The steps of the pipeline. Each is one function that the command line calls."""
