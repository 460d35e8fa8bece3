"""What the commands that run Trials share: their options, progress and Ctrl-C."""

import contextlib
import functools
import shlex
import signal
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click

from plural.cli import EXIT_INTERRUPTED
from plural_runner.cli.terminal import warn

if TYPE_CHECKING:
    from plural_runner.job.options import Observer

F = TypeVar("F", bound=Callable[..., Any])

_FILE = click.Path(exists=True, dir_okay=False)
_SENDING = [
    click.option(
        "--concurrency",
        type=click.IntRange(1, 100_000),
        metavar="N",
        help="Open episodes for each Agent.  [default: 16]",
    ),
    click.option(
        "--rate",
        type=click.FloatRange(0.0001, 10**6),
        metavar="N",
        help="Starts a second for each Agent.",
    ),
    click.option(
        "--retries",
        type=click.IntRange(0, 100),
        metavar="N",
        help="Further starts after one fails in passing.  [default: 3]",
    ),
    click.option(
        "--transport",
        type=click.Choice(["auto", "http", "channel"]),
        help="auto uses the channel where the service can't call this Job.  [default: auto]",
    ),
    click.option("--listen", metavar="HOST:PORT", help="Serve episodes here, not on loopback."),
    click.option("--public-url", metavar="URL", help="The address that services are told to call."),
    click.option("--tls-cert", type=_FILE, help="The certificate to serve episodes with."),
    click.option("--tls-key", type=_FILE, help="Its private key."),
    click.option("--tls-self-signed", is_flag=True, help="Make a certificate for this Job alone."),
]
_SCORING = [
    click.option(
        "--runtime",
        type=click.Choice(["local", "ray"]),
        help="Run Apps and Verifiers here, unless their Environment is a sandbox.",
    ),
    click.option("--ray-address", metavar="HOST:PORT", help="The cluster, for --runtime ray."),
    click.option(
        "--record", is_flag=True, help="Also record the Job on the hub at PLURAL_API_URL."
    ),
]


def scoring_options(command: F) -> F:
    """Add the options of any Job, even one that calls no agent. Pass them through `given`."""
    return functools.reduce(lambda inner, option: option(inner), reversed(_SCORING), command)


def sending_options(command: F) -> F:
    """Add those, and the options of a Job that sends episodes."""
    command = scoring_options(command)
    return functools.reduce(lambda inner, option: option(inner), reversed(_SENDING), command)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments for `Job`."""
    from plural_runner.definitions.environment import Runtime

    chosen = {name: value for name, value in options.items() if value is not None}
    provider, address = chosen.pop("runtime", None), chosen.pop("ray_address", None)
    if address and provider != "ray":
        raise click.UsageError("--ray-address goes with --runtime ray.")
    if provider:
        chosen["runtime"] = Runtime.ray(address=address) if provider == "ray" else Runtime.local()
    return chosen


def _repeated(job_id: str) -> Iterator[str]:
    """Yield the options of this command that its resume needs too, such as a gate."""
    from plural_runner.cli.job import resume
    from plural_runner.cli.places import project_jobs

    values = dict(click.get_current_context().params)
    if values.get("baseline") == "latest":
        # By now, that would be this Job itself.
        ids = (folder.path.name for folder in project_jobs().newest_first())
        values["baseline"] = next((each for each in ids if each != job_id), "latest")
    for option in resume.params:
        value = values.get(option.name or "")
        if isinstance(option, click.Option) and value is not None and value is not False:
            yield from [option.opts[0]] if option.is_flag else [option.opts[0], str(value)]


@contextlib.contextmanager
def watched() -> Iterator["Observer"]:
    """Show progress within the block, and stop as tidily for SIGTERM as for Ctrl-C."""
    from plural_runner.blocking import rare_collections
    from plural_runner.cli.progress import for_stderr

    # SIGINT too, since a shell starts a background job with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with rare_collections(), contextlib.closing(for_stderr()) as progress:
        try:
            yield progress
        except KeyboardInterrupt:
            progress.close()
            if progress.job_id:
                arguments = shlex.join([progress.job_id, *_repeated(progress.job_id)])
                warn(f"Interrupted. To finish the Job, run: plural job resume {arguments}")
            raise click.exceptions.Exit(EXIT_INTERRUPTED) from None
