"""The workflow runner: it runs GitHub Actions YAML, and stores and shows the runs. It knows nothing of wheels."""
