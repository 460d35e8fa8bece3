"""The kit's commands."""

import click

from plural.cli import EXIT_CHECK_FAILED, echo_json, example, json_option
from plural.protocol.text import printable
from plural_external.trying.command import try_

commands = click.Group()


@commands.group()
def external() -> None:
    """Set up your agent's own service."""


external.add_command(try_)


@external.command(
    epilog=example(
        "plural external init support-bot --model acme/support-v3 "
        "--url https://agents.example.com/plural"
    )
)
@click.argument("name")
@click.option("--model", help="The model name that results show.")
@click.option("--url", help="Where Jobs send episodes.")
@click.option("--version", default="0.1.0", show_default=True, help="Your release label.")
@click.option("--force", is_flag=True, help="Replace an existing file.")
def init(name: str, model: str | None, url: str | None, version: str, force: bool) -> None:
    """Write plural-agent.yaml, with a comment on every field."""
    import os
    from pathlib import Path

    from plural.protocol.errors import InputError
    from plural_external import config, template

    text = template.render(config.AgentConfig(name=name, version=version, model=model, url=url))
    path = Path(os.environ.get(config.PATH_VARIABLE) or config.FILE_NAME)
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists. Edit it, or replace it with --force.") from None
    click.echo(f"Wrote {printable(str(path))}. Edit it, then run: plural external register")


@external.command(epilog=example("plural external register"))
@json_option
def register(as_json: bool) -> None:
    """Create the Agent on the hub from plural-agent.yaml, or add a revision."""
    from plural.protocol import codec
    from plural_external import config, registry

    agent = registry.register(config.load())
    if as_json:
        echo_json(codec.unstructure(agent))
        return
    state = "is now" if agent.created else "was already"
    click.echo(
        printable(
            f"{agent.name} {agent.latest.version} {state} registered in {agent.project}, "
            f"as revision {agent.revision}.\n"
            f"Whoever runs Jobs can now run:\n  plural agent pull {agent.name}\n"
            f"  plural secret set {agent.latest.signing_key}"
        )
    )


@external.command(epilog=example("plural external check"))
@json_option
def check(as_json: bool) -> None:
    """Check the config, the API key, the registration and the service.

    It also says where production traces go.
    """
    from plural.protocol import codec
    from plural_external import registry

    checks = []
    for one in registry.check():
        checks.append(one)
        if not as_json:
            detail = printable(one.detail).replace("\n", "\n" + " " * 20)
            click.echo(f"{'ok' if one.ok else 'FAIL':<6}{one.name:<14}{detail}")
    passed = all(one.ok for one in checks)
    if as_json:
        echo_json({"ok": passed, "checks": codec.unstructure(checks)})
    if not passed:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
