"""The code that runs inside a worker process."""

# Set in a worker's environment, so that a module imported there can't start another Job.
WORKER_VARIABLE = "PLURAL_WORKER"
