"""Record an agent's runs as ATIF traces.

    tracer      starts runs under one config
    run         what the agent calls; copies each value into a log of events, and nothing more
    transcript  folds the log into steps, with `messages`, `replies` and `acts`
    document    writes the steps as ATIF, under `privacy` and the size limit
    writer      does the last two on its own thread, and hands the result to `upload`

Importing the tracer must stay quick, so whatever needs attrs, YAML or HTTP is imported on use.
"""
