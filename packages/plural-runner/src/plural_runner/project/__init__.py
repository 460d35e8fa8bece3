"""Find and load a project: its definitions, cases and secrets."""
