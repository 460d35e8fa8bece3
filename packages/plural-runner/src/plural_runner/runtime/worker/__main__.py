"""A worker process: `python -m plural_runner.runtime.worker SOCKET`."""

from plural_runner.runtime.worker.serve import main

if __name__ == "__main__":
    main()
