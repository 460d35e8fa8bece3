"""`plural external try`: play the Job's part for one episode, with only the kit installed."""
