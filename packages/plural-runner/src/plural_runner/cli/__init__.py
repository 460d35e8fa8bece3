"""The runner's commands. They parse, call and print, and import the rest only when they run."""

import click

from plural_runner.cli import agent, demo, job, project, run, secret, trial

commands = click.Group(
    commands=[
        agent.agent,
        demo.demo,
        job.job,
        project.project,
        run.run,
        secret.secret,
        trial.trial,
    ]
)
