"""The pipeline: the workflow that a table stands for, the jobs that it runs, and its gate."""
