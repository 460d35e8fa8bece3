"""The record of a Job, and what is worked out from it."""
