"""The `[tool.gpuwheel]` table, and the facts about a project that go with it."""
