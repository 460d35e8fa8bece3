"""Call models at any OpenAI-compatible endpoint: for the judge, the baseline and the gateway."""
