"""`plural external try`."""

from pathlib import Path

import click

from plural.cli import EXIT_CHECK_FAILED, echo_json, example, json_option


@click.command(
    "try",
    epilog=example(
        'plural external try "What is 6 times 7?"',
        'plural external try "Count the doors." --file A-201.pdf --url http://127.0.0.1:9000/plural',
    ),
)
@click.argument("instructions")
@click.option(
    "--url", default="http://127.0.0.1:8000/plural", show_default=True, help="Your service."
)
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file for the agent, as task-resources/NAME. Repeatable.",
)
@click.option(
    "--transport",
    type=click.Choice(["auto", "http", "channel"]),
    default="auto",
    help="auto is http on loopback, else channel. Use channel for a service in a container.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=600,
    show_default=True,
    help="Seconds to wait for the answer.",
)
@click.option("--ca-bundle", metavar="FILE", help="Trust this CA, for a private certificate.")
@json_option
def try_(
    instructions: str,
    url: str,
    files: tuple[Path, ...],
    transport: str,
    timeout: float,
    ca_bundle: str | None,
    as_json: bool,
) -> None:
    """Send one episode to your service, and show its answer and trace.

    It is signed with PLURAL_SIGNING_KEY, has no actions, and is neither scored nor kept.
    """
    from plural import outgoing
    from plural.protocol import atif, identity, jsontext
    from plural.protocol.text import printable
    from plural_external import http
    from plural_external.trying import dial, show
    from plural_external.trying.stand_in import StandIn
    from plural_external.verify import signing_keys

    identity.check_url(url, "--url")
    over_channel = not identity.is_local_url(url) if transport == "auto" else transport == "channel"
    tls = outgoing.trusting(ca_bundle) if ca_bundle else None
    job = StandIn(instructions, files, timeout)
    keys = signing_keys(None)
    try:
        http.submit(dial.play(job, url, keys, over_channel=over_channel, tls=tls)).result()
    except dial.NoAnswerError as error:
        raise click.ClickException(printable(str(error))) from None

    answer, reason = job.finish.response, job.finish.error
    if job.trace_refusal:
        click.echo(f"A Job would refuse the trace. {printable(job.trace_refusal)}", err=True)
    if as_json:
        echo_json({"answer": answer, "error": reason, "trace": job.trace})
    else:
        click.echo("\n".join(show.lines(atif.read(job.trace))) if job.trace else "No trace.")
        said = f"Answer: {jsontext.as_text(answer)}" if reason is None else f"Gave up: {reason}"
        click.echo(f"\n{printable(said)}")
    if reason is not None:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
