"""The half of Plural for the team that owns the Tasks. Import its names from `plural`."""
