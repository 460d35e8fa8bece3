"""Inspect AI questions the echo agent, timed as a whole process.

It is tuned for speed: no display, no live log, and one JSON log written at the end.
"""

import asyncio
import os
import sys

import aiohttp
from inspect_ai import Task, eval_async
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import exact
from inspect_ai.solver import solver

from tests.benchmarks.workloads import common


async def main(count):
    @solver
    def remote():
        async def solve(state, generate):
            answer = await common.ask(http, state.input_text)
            state.output = ModelOutput.from_content("remote", answer)
            return state

        return solve

    samples = [
        Sample(input=question, target=answer) for question, answer in common.questions(count)
    ]
    async with aiohttp.ClientSession() as http:
        (log,) = await eval_async(
            Task(dataset=samples, solver=remote(), scorer=exact()),
            model="mockllm/model",
            max_samples=common.CONCURRENCY,
            log_dir="logs",
            log_format="json",
            log_realtime=False,
            log_buffer=count,
            score_display=False,
        )
    assert log.results.completed_samples == count
    assert log.results.scores[0].metrics["mean"].value == 1


if __name__ == "__main__":
    os.environ["INSPECT_DISPLAY"] = "none"
    asyncio.run(main(int(sys.argv[1])))
