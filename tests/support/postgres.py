"""A PostgreSQL server of the tests' own, on loopback."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.processes import free_port, wait_until


class Postgres:
    def __init__(self, port):
        self.url = f"postgresql://plural@127.0.0.1:{port}"
        self._numbers = itertools.count()

    def execute(self, statement):
        import psycopg

        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        name = f"hub{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


def _program(name):
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default="")
    assert found, "Install PostgreSQL: apt-get install postgresql"
    return found


@contextlib.contextmanager
def postgres_server():
    # PostgreSQL won't run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="plural-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        data, port = f"{folder}/data", free_port()
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        setup = ["--username=plural", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([_program("initdb"), *setup, data], check=True, **quietly)
        flags = ["-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", folder]
        server = subprocess.Popen(
            [_program("postgres"), *flags], stderr=subprocess.DEVNULL, **quietly
        )

        def is_ready():
            assert server.poll() is None, "PostgreSQL didn't start"
            asking = [_program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
            return subprocess.run(asking).returncode == 0

        try:
            wait_until(is_ready)
            yield Postgres(port)
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()
