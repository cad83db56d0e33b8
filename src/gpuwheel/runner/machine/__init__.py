"""What this machine gives to jobs: runner labels, cores, memory, GPUs and a sandbox."""
