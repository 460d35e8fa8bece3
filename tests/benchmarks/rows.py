"""What is measured, against whom, and the target. Each workload's module says what it times."""

from dataclasses import dataclass, replace

from tests.benchmarks.measuring import Command, Side
from tests.benchmarks.report import Target
from tests.benchmarks.workloads import project
from tests.benchmarks.workloads.common import RATE


@dataclass(frozen=True)
class Row:
    work: str
    sides: list[Side]
    targets: list[Target]
    runs: int = 5


def workload(module, *arguments, peer=None):
    words = ("python", "-m", f"tests.benchmarks.workloads.{module}", *map(str, arguments))
    return Command(words, peer)


def plural(variant, job, work):
    """A Job from Python, against `serve.app` with the named *work*."""
    return Side(f"Plural, {variant}", workload("jobs", *job), workload("service", work))


def counter(name, peer, client, environment=""):
    module = f"{peer}_counter"
    return Side(
        name, workload(module, client, peer=peer), workload(module, "serve", environment, peer=peer)
    )


def beating(sides, peer, times, unit):
    return [Target(side.name, unit, peer.name, times) for side in sides]


ECHO, SINK = workload("echo"), workload("sink")
OTEL_IMPORT = (
    "import opentelemetry.sdk.trace.export, opentelemetry.exporter.otlp.proto.http.trace_exporter"
)


def from_the_cli(count):
    command = Command(("plural", "run", "--benchmark", "answers", "--agent", "echo"))
    return Side(
        "Plural, CLI",
        command,
        ECHO,
        trials=count,
        before=lambda folder, url: project.write(folder, url, count),
        after=lambda folder: project.check(folder, count),
    )


def from_python(count):
    return Side("Plural, Python", workload("jobs", "answers", count), ECHO, trials=count)


def answers(count, runs):
    ours = [from_the_cli(count), from_python(count)]
    served = replace(
        from_the_cli(count), name="Plural, `serve.app`", server=workload("service", "answer")
    )
    pydantic = Side("pydantic-evals", workload("pydantic_answers", count, peer="pydantic"), ECHO)
    inspect = Side("Inspect AI", workload("inspect_answers", count, peer="inspect"), ECHO)
    targets = [
        *beating(ours, pydantic, 2, "s"),
        *beating(ours, inspect, 10, "s"),
        *beating([served], inspect, 5, "s"),
    ]
    work = f"{count:,} answer-only Trials, whole process"
    return Row(work, [*ours, served, pydantic, inspect], targets, runs)


def actions(how, ours, *peers, runs=5):
    targets = [target for peer in peers for target in beating(ours, peer, 2, RATE)]
    return Row(f"200 episodes of 20 actions, 16 at once: {how}", [*ours, *peers], targets, runs)


def over_mcp(how, client, runs):
    ours = plural("MCP", ("actions", "http"), f"count_by_{client}")
    return actions(how, [ours], counter("`mcp` SDK", "mcp", client), runs=runs)


def steps():
    ours = [
        Side("Plural", workload("steps", "plural"), SINK),
        Side("Plural, a `redact` pattern", workload("steps", "plural_with_a_pattern"), SINK),
    ]
    otel = Side("OpenTelemetry SDK", workload("steps", "otel", peer="otel"), SINK)
    units = ("µs on the caller", "µs in all")
    targets = [target for unit in units for target in beating(ours, otel, 2, unit)]
    return Row("Recording one model step", [*ours, otel], targets, runs=3)


def adapters(framework, title, variants, *context):
    ours = [Side(name, workload("adapters", framework, tool), SINK) for name, tool in variants]
    peers = [
        Side(name, workload("adapters", framework, name.lower(), peer=name.lower()), SINK)
        for name in ("LangSmith", "Langfuse")
    ]
    targets = [target for peer in peers for target in beating(ours, peer, 2, "ms added")]
    return Row(
        f"Tracing one {title} run of 5 model calls", [*ours, *peers, *context], targets, runs=3
    )


def start_up(work, ours, name, theirs, times):
    sides = [Side("Plural", ours), Side(name, theirs)]
    return Row(work, sides, [Target("Plural", "s", name, times)], runs=9)


def open_at_once():
    sides = [
        plural(f"{style}, {label}", ("open", transport), work)
        for label, transport in (("channel", "channel"), ("HTTP", "http"))
        for style, work in (("async", "think"), ("blocking", "think_blocking"))
    ]
    work = "2,000 episodes open at once, each thinking for 1 s before each of 5 actions"
    return Row(work, sides, [Target(side.name, "s", limit=7.5) for side in sides], runs=1)


def at_scale():
    ours = [from_the_cli(100_000), from_python(100_000)]
    targets = [Target(side.name, "MB", limit=300) for side in ours]
    tenths = [from_the_cli(10_000), from_python(10_000)]
    tenths = [replace(side, name=f"{side.name}, 10,000") for side in tenths]
    # Linear time: a Trial takes no longer in a Job ten times the size.
    targets += [Target(a.name, "µs a Trial", b.name, 1) for a, b in zip(ours, tenths, strict=True)]
    return Row("100,000 answer-only Trials, whole process", [*ours, *tenths], targets, runs=1)


def airline():
    side = replace(plural("", ("airline",), "cancel"), name="Plural")
    work = "200 Trials on the 5 MB airline State, whole process"
    return Row(work, [side], [Target(side.name, "s", limit=15)], runs=3)


def hub():
    targets = [
        Target("Plural", "traces/s", limit=1000),
        Target("Plural", "ms for the slowest page", limit=100),
    ]
    work = "A hub with 100,000 traces and 100,000 Trials"
    return Row(work, [Side("Plural", workload("hub"))], targets, runs=1)


ROWS = {
    "answers-1k": answers(1_000, runs=5),
    "answers-10k": answers(10_000, runs=3),
    "blocking": actions(
        "blocking `act`, channel",
        [plural("blocking", ("actions", "channel"), "count_blocking")],
        counter("OpenEnv, blocking client", "openenv", "blocking"),
    ),
    "async": actions(
        "async, channel",
        [plural("async", ("actions", "channel"), "count")],
        counter("OpenEnv", "openenv", "async"),
        counter("OpenEnv, async environment", "openenv", "async", "async"),
    ),
    "http": actions(
        "plain HTTP",
        [
            plural("async", ("actions", "http"), "count"),
            plural("blocking", ("actions", "http"), "count_blocking"),
        ],
        counter("`mcp` SDK", "mcp", "sdk"),
        runs=3,
    ),
    "mcp": over_mcp("MCP, the SDK's client on both sides", "sdk", runs=3),
    "mcp-server": over_mcp("MCP, a bare client on both sides", "posting", runs=5),
    "step": steps(),
    "langgraph": adapters("langgraph", "LangGraph", [("Plural", "plural")]),
    "agents-sdk": adapters(
        "agents_sdk",
        "Agents SDK",
        [("Plural", "plural"), ("Plural, OpenTelemetry", "plural_otel")],
        # What Langfuse and our OpenTelemetry adapter both pay before they see a span.
        Side("The instrumentation alone", workload("adapters", "agents_sdk", "spans"), SINK),
    ),
    "help": start_up(
        "`plural --help`",
        Command(("plural", "--help")),
        "Harbor",
        Command(("harbor", "--help"), "harbor"),
        4,
    ),
    "import": start_up(
        "Importing the tracer, whole process",
        Command(("python", "-c", "from plural.external import tracer")),
        "OpenTelemetry SDK",
        Command(("python", "-c", OTEL_IMPORT), "otel"),
        2,
    ),
    "open": open_at_once(),
    "answers-100k": at_scale(),
    "airline": airline(),
    "hub": hub(),
}
