"""The half of Plural for the vendor. Import its names from `plural.external`."""
