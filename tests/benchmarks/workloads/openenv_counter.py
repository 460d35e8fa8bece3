"""OpenEnv at its fastest: one WebSocket a lane, and a reset for each episode.

Timed from the first connection to the last action. Nothing is recorded or scored.
"""

import sys

from openenv.core.generic_client import GenericEnvClient

from tests.benchmarks.workloads import common


def serve(kind):
    import uvicorn
    from openenv.core.env_server.http_server import create_fastapi_app
    from openenv.core.env_server.interfaces import Environment
    from openenv.core.env_server.types import Action, Observation, State

    class Add(Action):
        by: int

    class Count(Observation):
        count: int

    class Counter(Environment):
        SUPPORTS_CONCURRENT_SESSIONS = True
        count = 0

        def reset(self, seed=None, episode_id=None, **_):
            self.count = 0
            return Count(count=0)

        def step(self, action, timeout_s=None, **_):
            self.count += action.by
            return Count(count=self.count)

        @property
        def state(self):
            return State(step_count=self.count)

    class AsyncCounter(Counter):
        """Skips OpenEnv's hop to a worker thread."""

        async def reset_async(self, seed=None, episode_id=None, **_):
            return self.reset()

        async def step_async(self, action, timeout_s=None, **_):
            return self.step(action)

    environment = AsyncCounter if kind == "async" else Counter
    app = create_fastapi_app(environment, Add, Count, max_concurrent_envs=256)
    uvicorn.run(app, port=common.port(), log_level="critical")


async def lane(episodes):
    async def add():
        return (await environment.step({"by": 1})).observation["count"]

    async with GenericEnvClient(base_url=common.url()) as environment:
        for _ in episodes:
            await environment.reset()
            await common.count(add)


def blocking_lane(episodes):
    with GenericEnvClient(base_url=common.url()).sync() as environment:
        for _ in episodes:
            environment.reset()
            common.count_blocking(lambda: environment.step({"by": 1}).observation["count"])


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    else:
        common.time_lanes(blocking_lane if sys.argv[1] == "blocking" else lane)
