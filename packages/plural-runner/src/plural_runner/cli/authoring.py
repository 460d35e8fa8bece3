"""Commands that write and check a project."""

import click

commands = click.Group()
