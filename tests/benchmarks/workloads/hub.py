"""The hub's own benchmark, as a row."""

from tests.benchmarks import hub
from tests.benchmarks.workloads.common import leave

if __name__ == "__main__":
    leave(hub.main())
