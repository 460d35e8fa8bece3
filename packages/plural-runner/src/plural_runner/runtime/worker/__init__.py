"""The code that runs inside a worker process."""

# Set in a worker's environment, so that a module imported there can't start another Job.
WORKER_VARIABLE = "PLURAL_WORKER"
# The most that an action or `reset` may return.
OBSERVATION_BYTES = 4 * 1024 * 1024
