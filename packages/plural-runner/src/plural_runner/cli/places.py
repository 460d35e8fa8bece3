"""The Jobs and secrets that commands read, and the files that they are told to write."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from plural.protocol.errors import InputError

if TYPE_CHECKING:
    from plural_runner.project.secrets import Secrets
    from plural_runner.results.folder import JobFolder, Jobs


def project_jobs() -> "Jobs":
    from plural_runner.definitions.root import project_root
    from plural_runner.results.folder import Jobs

    return Jobs(project_root())


def project_secrets() -> "Secrets":
    from plural_runner.definitions.root import project_root
    from plural_runner.project.secrets import Secrets

    return Secrets(project_root())


def find_job(reference: str) -> "JobFolder":
    return project_jobs().find(reference)


def check_output(path: Path, option: str) -> None:
    """Make the folder of *path*, and refuse a file that can't or mustn't be written."""
    from plural_runner.results.folder import JobFolder

    real = path.resolve()
    folder = JobFolder(real.parent)
    if folder.tasks_file.is_file() and real in vars(folder).values():
        raise InputError(f"{option} {path} is part of a Job's record. Name another file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            real.touch()
            real.unlink()
    except OSError as error:
        reason = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{option} {path} can't be written: {reason}. Name another.") from None
    if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(f"{option} {path} is a folder or is read-only. Name another file.")
