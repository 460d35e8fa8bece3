"""Run Apps and Verifiers outside the Job's own process. `interface` is all that the Job sees."""
