"""The runner's commands. They parse, call and print, and import the rest only when they run."""

import click

from plural.cli import merge
from plural_runner.cli import (
    agent,
    analysis,
    authoring,
    demo,
    hub,
    job,
    project,
    run,
    secret,
    trial,
)

commands = click.Group(
    commands=[agent.agent, demo.demo, job.job, project.project, run.run, secret.secret, trial.trial]
)
for area in (authoring, analysis, hub):
    merge(commands, area.commands)
