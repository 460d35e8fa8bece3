"""The kit's commands."""

import click

commands = click.Group()
