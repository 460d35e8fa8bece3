"""The agent that Plural and the peers all question. It answers at once, and sends no trace."""

from aiohttp import web

from tests.benchmarks.workloads.common import port


async def answer(request):
    question = (await request.json())["task"]["instructions"]
    return web.json_response({"response": question.split()[-1]})


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/", answer)
    web.run_app(app, host="127.0.0.1", port=port(), access_log=None, print=None)
