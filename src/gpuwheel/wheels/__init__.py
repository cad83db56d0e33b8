"""The wheel builder: it plans, builds, audits, tests and publishes. It knows nothing of workflows."""
