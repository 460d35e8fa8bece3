"""`plural hub`: run on the hub's own machine, since these open its database."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from plural.cli import echo_json, example, json_option
from plural_runner.cli.hub_gateway import gateway_options, take_gateway
from plural_runner.cli.terminal import say, table, warn
from plural_runner.results.wording import NOTHING

if TYPE_CHECKING:
    from plural_runner.hub.database import Database
    from plural_runner.hub.store.keys import Key, Role

_FILE = click.Path(dir_okay=False, path_type=Path)


def with_database(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--data` and `--database`, and give the command the open database."""

    @click.option(
        "--data",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        envvar="PLURAL_HUB_DATA",
        show_envvar=True,
        help="The folder for the SQLite database.  [default: plural/hub in your data folder]",
    )
    @click.option(
        "--database",
        "url",
        metavar="URL",
        envvar="PLURAL_HUB_DATABASE",
        show_envvar=True,
        help="Use PostgreSQL, such as postgresql://plural@db.example.com/plural.",
    )
    @functools.wraps(command)
    def opened(data: Path | None, url: str | None, **options: Any) -> None:
        from plural_runner.hub.database import Database

        with contextlib.closing(Database.open(data, url)) as database:
            command(database, **options)

    return opened


@click.group()
def hub() -> None:
    """Run the team's shared server, and manage its keys."""


@hub.command(
    epilog=example(
        "plural hub serve",
        "plural hub serve --listen 0.0.0.0:8443 --tls-cert hub.pem --tls-key hub-key.pem",
    )
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:7587",
    show_default=True,
    help="The address to serve on.",
)
@click.option("--tls-cert", type=_FILE, help="The certificate to serve, in PEM.")
@click.option("--tls-key", type=_FILE, help="Its private key.")
@click.option("--behind-proxy", is_flag=True, help="A proxy in front of the hub ends TLS.")
@click.option("--public-url", metavar="URL", help="The address that people and agents use.")
@click.option(
    "--allow-host", "allowed_hosts", metavar="NAME", multiple=True, help="Answer to this name too."
)
@gateway_options
@with_database
def serve(database: "Database", **options: Any) -> None:
    """Serve the hub's pages and API, until Ctrl-C or SIGTERM."""
    from plural_runner.hub import server
    from plural_runner.hub.gateway.service import Gateway
    from plural_runner.hub.routing import Hub
    from plural_runner.hub.settings import Settings
    from plural_runner.hub.store import keys, summaries

    upstream = take_gateway(options)
    settings = Settings(**options)

    async def announce(url: str) -> None:
        say(f"The hub is at {url}, on {database.name}", err=True)
        if not await database.read(keys.listed):
            say("It has no keys yet. Make one: plural hub key create --role owner", err=True)
        if settings.behind_proxy and not (settings.public_url or settings.allowed_hosts):
            warn("It will refuse the proxy's host name until you give it with --public-url.")
        await summaries.catch_up(database)

    server.serve(
        Hub(database, settings, Gateway(upstream, database) if upstream else None), announce
    )


@hub.group()
def key() -> None:
    """Make, list and revoke API keys. The hub may be running."""


@key.command(
    epilog=example(
        "plural hub key create --role owner", "plural hub key create --role agent --agent takeoff"
    )
)
@click.option(
    "--role",
    type=click.Choice(["owner", "viewer", "agent"]),
    required=True,
    help="An owner does everything, a viewer reads everything, and an agent only registers "
    "its own Agent and writes and reads its own production traces.",
)
@click.option("--agent", metavar="NAME", help="The Agent that an agent key speaks for.")
@click.option(
    "--project",
    metavar="NAME",
    default="default",
    show_default=True,
    help="The project that the key opens.",
)
@click.option("--label", help="A note on who holds the key.")
@json_option
@with_database
def create(database: "Database", role: "Role", as_json: bool, **fields: Any) -> None:
    """Print a new key, once. The first key of a project starts that project."""
    from plural_runner.hub.store import keys

    with database.writing() as connection:
        projects = {each.project for each in keys.listed(connection)}
        made, secret = keys.create(connection, role, **fields)
    if as_json:
        return echo_json({"key": secret, **_described(made)})
    say(secret)
    project = f"{'' if made.project in projects else 'new '}project {made.project}"
    say(f"That is {role} key {made.id}, of the {project}. It can't be shown again.", err=True)


@key.command("list", epilog=example("plural hub key list"))
@json_option
@with_database
def list_keys(database: "Database", as_json: bool) -> None:
    """List every project's keys, by their ids."""
    from plural_runner.hub.store import keys

    with database.reading() as connection:
        found = [_described(each) for each in keys.listed(connection)]
    if as_json:
        return echo_json(found)
    if not found:
        return say(f"{database.name} has no keys. Make one: plural hub key create --role owner")
    table(
        ["Id", "Project", "Role", "Agent", "Label", "Created", "Revoked"],
        ([value or NOTHING for value in each.values()] for each in found),
    )


@key.command(epilog=example("plural hub key revoke 3f9a01bc"))
@click.argument("reference", metavar="ID")
@with_database
def revoke(database: "Database", reference: str) -> None:
    """End a key, and the browser sessions that it opened, at once."""
    from plural_runner.hub.store import keys

    with database.writing() as connection:
        revoked = keys.revoke(connection, reference)
    say(f"Revoked {revoked.role} key {revoked.id}, of the project {revoked.project}.")


def _described(stored: "Key") -> dict[str, Any]:
    from attrs import asdict

    from plural_runner.results.records import timestamp

    times = {"created_at": stored.created_at, "revoked_at": stored.revoked_at}
    return asdict(stored) | {name: at and timestamp(at) for name, at in times.items()}
