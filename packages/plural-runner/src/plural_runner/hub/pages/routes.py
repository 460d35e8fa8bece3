"""Every page's address, and who may see it."""

from starlette.responses import FileResponse, RedirectResponse, Response

from plural_runner.hub.pages import job_pages, ranking_pages, signing_in, trace_pages
from plural_runner.hub.pages.rendering import STATIC, address
from plural_runner.hub.pages.visit import here, page, reading
from plural_runner.hub.refusals import not_found
from plural_runner.hub.routing import EVERY_ROLE, TEAM, Call, Route

_FILES = {file.name: file for file in STATIC.iterdir()}


async def home(call: Call) -> Response:
    return RedirectResponse("/jobs" if call.key.role in TEAM else "/traces", 303)


async def static(call: Call) -> Response:
    if file := _FILES.get(call.path("file")):
        return FileResponse(file, headers={"Cache-Control": "max-age=31536000, immutable"})
    raise not_found("There is no such file.")


def refusal(call: Call, status: int, message: str) -> Response:
    if status == 401:
        wanted = here(call) if call.request.method == "GET" else "/"
        return RedirectResponse(address("sign-in", next=wanted != "/" and wanted), 303)
    return page(call, "refusal.html", status, code=status, message=message)


_FOR_THE_TEAM = {
    "/jobs": job_pages.show_jobs,
    "/jobs/{job}": job_pages.show_job,
    "/trials/{trial}": job_pages.show_overview,
    "/trials/{trial}/trajectory": job_pages.show_trajectory,
    "/benchmarks": ranking_pages.show_benchmarks,
    "/benchmarks/{name:path}": ranking_pages.show_benchmark,
    "/compare": ranking_pages.show_comparison,
    "/agents": ranking_pages.show_agents,
    "/agents/{agent}": ranking_pages.show_agent,
}

ROUTES = [
    Route("GET", "/static/{file}", static, "no key"),
    Route("GET", signing_in.PATH, signing_in.show, "no key", page=True),
    Route("POST", signing_in.PATH, signing_in.submit, "no key", page=True),
    Route("POST", "/sign-out", signing_in.sign_out, EVERY_ROLE, page=True),
    Route("GET", "/", home, EVERY_ROLE, page=True),
    Route("GET", "/traces", reading(trace_pages.show_traces), EVERY_ROLE, page=True),
    Route("GET", "/traces/{trace:path}", reading(trace_pages.show_trace), EVERY_ROLE, page=True),
    *(Route("GET", path, reading(show), TEAM, page=True) for path, show in _FOR_THE_TEAM.items()),
]
