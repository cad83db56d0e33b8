"""Says which GPUs and drivers a file runs on, and finds what would break its installation."""
