"""`nox` lints and runs the tests that need only Python. `nox -l` lists the other sessions."""

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
PACKAGES = [f"--editable=packages/plural-{name}" for name in ("protocol", "runner", "external")]


def install(session, *groups, also=()):
    """Install the three packages from this checkout and dependency *groups*, at pinned versions."""
    wanted = nox.project.dependency_groups(PROJECT, *groups)
    session.install("--constraint=constraints.txt", *PACKAGES, *wanted, *also)


@nox.session
def check(session):
    """ruff, strict mypy, import-linter and the tests."""
    install(session, "lint", "test")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-logo")
    session.run("pytest", "-q", "-n", "auto", *session.posargs)


# Every other session needs more than Python, so it is declared with default=False.


@nox.session(default=False)
def network(session):
    """A Job behind a firewall scores a service behind nginx. Needs root, nftables and nginx."""
    install(session, "test")
    session.run("pytest", "-q", "-m", "system", "tests/kit/test_across_networks.py")
