import click

from plural.cli import EXIT_CHECK_FAILED, echo_json, example, json_option
from plural_runner.cli.terminal import say, table

_COLOURS = {"passed": "green", "warning": "yellow", "failed": "red"}


@click.group()
def agent() -> None:
    pass


@agent.command(
    epilog=example("plural agent init takeoff --external https://agents.acme.dev/plural")
)
@click.argument("name")
@click.option("--external", "url", metavar="URL", required=True, help="The service's address.")
@click.option("--model", help="The name that results show.  [default: VENDOR/NAME]")
@click.option("--version", default="0.1.0", show_default=True, help="The service's release.")
@click.option(
    "--signing-key", metavar="SECRET", help="The secret's name.  [default: NAME_SIGNING_KEY]"
)
@click.option(
    "--ca-bundle",
    type=click.Path(exists=True, dir_okay=False),
    help="A CA file, for a service with a private certificate.",
)
def init(
    name: str,
    url: str,
    model: str | None,
    version: str,
    signing_key: str | None,
    ca_bundle: str | None,
) -> None:
    """Write agents/NAME/agent.yaml."""
    import os

    from plural.protocol import identity
    from plural_runner.definitions.agent import Agent, External
    from plural_runner.definitions.root import project_root
    from plural_runner.project.agents import create_agent, default_model

    root = project_root()
    secret = signing_key or identity.default_secret_name(identity.check_name(name, "NAME"))
    model = model or default_model(name, url)
    ca_bundle = ca_bundle and os.path.relpath(ca_bundle, root / "agents" / name)
    external = External(url=url, signing_key=secret, version=version, ca_bundle=ca_bundle)
    file = create_agent(root, Agent(name=name, model=model, external=external))
    say(f"Wrote {file.relative_to(root)}. Next:")
    say("  plural agent key    (the service keeps this key as PLURAL_SIGNING_KEY)")
    say(f"  plural secret set {secret}")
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
@click.argument("name")
@json_option
def test(name: str, as_json: bool) -> None:
    """Check that a Job can reach an Agent's service, and that the service checks signatures.

    Sends a signed ping, then an unsigned, a wrongly signed, a stale and a replayed one.
    Exits with 1 if the first is refused, or one that isn't validly signed is accepted.
    """
    import asyncio

    from attrs import asdict

    from plural_runner.definitions.root import project_root
    from plural_runner.job.check import check_service
    from plural_runner.job.entrants import enter
    from plural_runner.project.agents import load_agent
    from plural_runner.project.secrets import Secrets

    root = project_root()
    report = asyncio.run(check_service(enter(load_agent(root, name), Secrets(root).get)))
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
