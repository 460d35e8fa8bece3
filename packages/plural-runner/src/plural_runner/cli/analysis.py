"""Commands that compare and export results."""

import click

commands = click.Group()
