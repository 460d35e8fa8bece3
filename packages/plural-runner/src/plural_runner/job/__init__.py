"""Plan a Job, send its Trials, retry and score them, and carry on after a stop."""
