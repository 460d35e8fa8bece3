import click

from plural.cli import EXIT_CHECK_FAILED, echo_json, example, json_option
from plural_runner.cli import complete
from plural_runner.cli.terminal import say, table

_COLOURS = {"passed": "green", "warning": "yellow", "failed": "red"}


@click.group()
def agent() -> None:
    pass


@agent.command(
    epilog=example(
        "plural agent init takeoff --external https://agents.acme.dev/plural",
        "plural agent init bare --model gpt-5-mini --endpoint https://api.openai.com/v1",
    )
)
@click.argument("name")
@click.option("--external", "url", metavar="URL", help="The address of someone else's service.")
@click.option("--endpoint", metavar="URL", help="For a baseline: an OpenAI-compatible address.")
@click.option("--model", help="The model to call; with --external, the name that results show.")
@click.option("--version", default="0.1.0", show_default=True, help="The Agent's release.")
@click.option(
    "--signing-key", metavar="SECRET", help="The secret's name.  [default: NAME_SIGNING_KEY]"
)
@click.option(
    "--ca-bundle",
    type=click.Path(exists=True, dir_okay=False),
    help="A CA file, for a service with a private certificate.",
)
@click.option("--api-key", metavar="SECRET", help="The name of the secret with the endpoint's key.")
def init(
    name: str,
    url: str | None,
    endpoint: str | None,
    model: str | None,
    version: str,
    signing_key: str | None,
    ca_bundle: str | None,
    api_key: str | None,
) -> None:
    """Write agents/NAME/agent.yaml, for an External Agent or for a baseline.

    A baseline is a bare model in Plural's own tool loop, to compare the others with.
    """
    import os

    from plural.protocol import identity
    from plural_runner.definitions.agent import Agent, External
    from plural_runner.definitions.root import project_root
    from plural_runner.project.agents import create_agent, default_model

    root, external = project_root(), None
    identity.check_name(name, "NAME")
    if url:
        secret = signing_key or identity.default_secret_name(name)
        model = model or default_model(name, url)
        ca_bundle = ca_bundle and os.path.relpath(ca_bundle, root / "agents" / name)
        external = External(url=url, signing_key=secret, version=version, ca_bundle=ca_bundle)
    elif not (model and endpoint):
        raise click.UsageError("Give --external URL, or for a baseline --model and --endpoint.")
    elif signing_key or ca_bundle:
        raise click.UsageError("--signing-key and --ca-bundle go with --external. Remove them.")
    made = Agent(
        name=name,
        version="0.1.0" if external else version,
        model=model,
        external=external,
        endpoint=endpoint or "",
        api_key=api_key,
    )
    say(f"Wrote {create_agent(root, made).relative_to(root)}. Next:")
    if external:
        say("  plural agent key    (the service keeps this key as PLURAL_SIGNING_KEY)")
    if made.secret_name:
        say(f"  plural secret set {made.secret_name}")
    say(f"  plural agent test {name}")


@agent.command("list", epilog=example("plural agent list"))
@json_option
def list_agents(as_json: bool) -> None:
    """List this project's Agents."""
    from plural.protocol.codec import unstructure
    from plural_runner.definitions.root import project_root
    from plural_runner.job.entrants import agent_record
    from plural_runner.project.agents import agent_names, load_agent

    root = project_root()
    agents = [agent_record(load_agent(root, name)) for name in agent_names(root)]
    if as_json:
        return echo_json(unstructure(agents))
    if not agents:
        return say("No Agents yet. Add one with: plural agent init NAME --external URL")
    table(
        ["Agent", "Model", "Version", "Kind", "URL"],
        (
            [a.name, a.model, a.version, "External" if a.external else "Built-in", a.url]
            for a in agents
        ),
    )


@agent.command(epilog=example("plural agent test takeoff"))
@click.argument("name", shell_complete=complete.agents)
@json_option
def test(name: str, as_json: bool) -> None:
    """Check that a Job can reach an Agent's service, and that the service checks signatures.

    Sends a signed ping, then an unsigned, a wrongly signed, a stale and a replayed one.
    Exits with 1 if the first is refused, or one that isn't validly signed is accepted.

    For a baseline, checks that its model answers and calls tools.
    """
    import asyncio

    from attrs import asdict

    from plural_runner.definitions.root import project_root
    from plural_runner.job.baseline_check import check_model
    from plural_runner.job.check import check_service
    from plural_runner.job.entrants import ServiceEntrant, enter
    from plural_runner.project.agents import load_agent
    from plural_runner.project.secrets import Secrets

    root = project_root()
    entrant = enter(load_agent(root, name), Secrets(root).get)
    report = asyncio.run(
        check_service(entrant) if isinstance(entrant, ServiceEntrant) else check_model(entrant)
    )
    if as_json:
        echo_json({"passed": report.passed, **asdict(report)})
    else:
        say(f"{report.agent} at {report.url}", bold=True)
        for check in report.checks:
            say(
                f"  {check.outcome:<8} {check.name}: {check.message}",
                colour=_COLOURS[check.outcome],
            )
    raise click.exceptions.Exit(0 if report.passed else EXIT_CHECK_FAILED)
