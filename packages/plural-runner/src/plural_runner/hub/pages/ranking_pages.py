"""The pages that rank: Benchmarks, comparisons and Agents."""

from typing import Any

from sqlalchemy import Connection
from starlette.responses import Response

from plural.protocol.text import one_line
from plural_runner.hub.pages.job_pages import ROWS
from plural_runner.hub.pages.visit import asked_page, page
from plural_runner.hub.refusals import not_found
from plural_runner.hub.routing import Call
from plural_runner.hub.store import agents, boards, traces

_RECENT_TRACES = 5
_CHARTS = 12


def show_benchmarks(connection: Connection, call: Call) -> Response:
    latest = _first_of_each_name(boards.listed(connection, call.project))
    pager = asked_page(call, ROWS, len(latest))
    return page(call, "benchmarks.html", boards=latest[pager.start : pager.end], pager=pager)


def show_benchmark(connection: Connection, call: Call) -> Response:
    board, grid = boards.find(connection, call.project, call.path("name"), call.query("exam"))
    versions = boards.listed(connection, call.project, call.path("name"))
    pager = asked_page(call, ROWS, len(grid.tasks))
    rows = grid.rows(pager.start, ROWS)
    return page(call, "benchmark.html", board=board, versions=versions, rows=rows, pager=pager)


def show_comparison(connection: Connection, call: Call) -> Response:
    board, grid = boards.find(connection, call.project, call.query("benchmark"), call.query("exam"))
    a, b = (_place(board, call.query(side), default) for default, side in enumerate("ab"))
    comparison = grid.compare(a, b)
    pager = asked_page(call, ROWS, len(comparison.flipped) if comparison else 0)
    flips = comparison.flipped[pager.start : pager.end] if comparison else []
    return page(
        call,
        "compare.html",
        section="benchmarks",
        board=board,
        places=(a, b),
        comparison=comparison,
        rows=grid.cells([flip.task for flip in flips], (a, b)),
        pager=pager,
    )


def _place(board: Any, reference: str, default: int) -> int:
    """Take NAME, NAME@VERSION or NAME@REVISION."""
    name, _, release = reference.partition("@")
    newest_first = sorted(
        enumerate(board["standings"]), key=lambda x: _last_run(x[1]), reverse=True
    )
    for place, each in newest_first:
        if each["agent_name"] == name and release in ("", each["revision"], each["version"]):
            return place
    if reference:
        raise not_found(f'"{one_line(reference)}" isn\'t on this leaderboard.')
    return min(default, len(board["standings"]) - 1)


def show_agents(connection: Connection, call: Call) -> Response:
    registered = {row.agent: row for row in reversed(agents.history(connection, call.project))}
    traced = traces.counts_by_agent(connection, call.project)
    scored: dict[str, Any] = {}
    for board in boards.listed(connection, call.project):
        for standing in sorted(board["standings"], key=_last_run, reverse=True):
            scored.setdefault(standing["agent_name"], (board, standing))
    names = sorted({*registered, *traced, *scored}, key=str.casefold)
    return page(
        call, "agents.html", names=names, registered=registered, traced=traced, scored=scored
    )


def show_agent(connection: Connection, call: Call) -> Response:
    name = call.path("agent")
    revisions = {
        row.revision: {**row._mapping, "external": True}
        for row in agents.history(connection, call.project, name)
    }
    histories = []
    for board in boards.listed(connection, call.project):
        own = [each for each in board["standings"] if each["agent_name"] == name]
        if releases := sorted(own, key=_last_run):
            histories.append((board, releases))
        for each in reversed(releases):
            revisions.setdefault(each["revision"], {**each, "created_at": None})
    selection = traces.Selection(project=call.project, agent=name)
    recent, _ = traces.listed(connection, selection, limit=_RECENT_TRACES)
    if not (revisions or recent):
        raise not_found(f'There is no Agent named "{one_line(name)}" here.')
    return page(
        call,
        "agent.html",
        name=name,
        revisions=list(revisions.values()),
        histories=histories[:_CHARTS],
        traces=recent,
    )


def _last_run(standing: Any) -> str:
    return str(standing["last_run"])


def _first_of_each_name(every: list[Any]) -> list[Any]:
    first: dict[str, Any] = {}
    for board in every:
        first.setdefault(board["name"], board)
    return list(first.values())
