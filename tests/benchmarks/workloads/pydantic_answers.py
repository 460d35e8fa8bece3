"""pydantic-evals questions the echo agent, timed as a whole process. It saves nothing."""

import asyncio
import sys

import aiohttp
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

from tests.benchmarks.workloads import common


async def main(count):
    async def ask(question):
        return await common.ask(http, question)

    cases = [Case(name=a, inputs=q, expected_output=a) for q, a in common.questions(count)]
    dataset = Dataset(name="answers", cases=cases, evaluators=[EqualsExpected()])
    async with aiohttp.ClientSession() as http:
        report = await dataset.evaluate(ask, max_concurrency=common.CONCURRENCY, progress=False)
    assert (len(report.cases), report.averages().assertions) == (count, 1)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
