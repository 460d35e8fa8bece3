"""Check an exam before any agent takes it. Nothing here calls an agent or a model."""
