"""Commands that serve or call a hub."""

import click

from plural_runner.cli import hub_server

commands = click.Group(commands=[hub_server.hub])
