"""Commands that serve or call a hub."""

import click

commands = click.Group()
