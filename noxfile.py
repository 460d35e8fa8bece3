"""`nox` lints and runs the tests that need only Python. `nox -l` lists the other sessions."""

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
PACKAGES = [f"--editable=packages/plural-{name}" for name in ("protocol", "runner", "external")]


def install(session, *groups, also=()):
    """Install the three packages from this checkout and dependency *groups*, at pinned versions."""
    # The tests start many processes, which are slow to start without bytecode.
    session.env.update({"PYTHONDONTWRITEBYTECODE": None})
    wanted = nox.project.dependency_groups(PROJECT, *groups)
    session.install("--constraint=constraints.txt", *PACKAGES, *wanted, *also)


def system_tests(session, *selection):
    install(session, "test")
    session.run("pytest", "-q", "-m", "system", *selection, *session.posargs)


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
@nox.parametrize("instrumentation", ["openllmetry", "official"])
def older_instrumentations(session, instrumentation):
    """The OpenTelemetry adapter against releases that conflict with the pinned ones."""
    releases = {
        "openllmetry": [
            "opentelemetry-instrumentation-openai==0.47.5",
            "opentelemetry-sdk==1.37.0",
        ],
        "official": [
            "opentelemetry-instrumentation-openai-v2==2.4b0",
            "opentelemetry-util-genai==0.4b0",
            "opentelemetry-sdk==1.46.2",
        ],
    }
    tools = [
        "atif",
        "httpx",
        "hypothesis",
        "openai<4",
        "pytest",
        "pytest-asyncio",
        "pytest-timeout",
    ]
    session.install(*PACKAGES, *tools, *releases[instrumentation])
    tests = "tests/kit/test_adapter_otel_older.py"
    session.run("pytest", "-q", "-m", "system", "-k", instrumentation, tests)


@nox.session(default=False)
def network(session):
    """A Job behind a firewall scores a service behind nginx. Needs root, nftables and nginx."""
    system_tests(session, "tests/kit/test_across_networks.py")


@nox.session(default=False)
def node(session):
    """Score the Node.js example. Needs node."""
    system_tests(session, "tests/runner/test_end_to_end.py")


@nox.session(default=False)
def installs(session):
    """The ways of installing that the default session leaves out, pip's among them."""
    system_tests(session, "tests/test_install.py", "tests/docs")


@nox.session(default=False)
def endurance(session):
    """Fuzz our parsers for a minute each, then soak 100,000 Trials with faults. Not run in CI."""
    install(session, "test", also=["atheris"])
    flags = ["-max_total_time=60", f"-artifact_prefix={session.create_tmp()}/"]
    for target in ("atif", "channel", "first-reply", "mcp", "signature"):
        session.run("python", "-m", "tests.endurance.fuzz", target, *flags)
    session.run("python", "-m", "tests.endurance.soak")


@nox.session(default=False)
def real_model(session):
    """The baseline, judge and gateway on a small real model. Needs llama-server. Not run in CI."""
    install(session, "test", also=["gguf", "huggingface-hub"])
    session.run("pytest", "-q", "-s", "-m", "system", "tests/real_model")


@nox.session(default=False)
def postgresql(session):
    """The hub's tests on a PostgreSQL server that they start. Needs PostgreSQL's programs."""
    system_tests(session, "-k", "postgresql", "tests/hub", "tests/models")


@nox.session(default=False)
def browser(session):
    """The hub's pages in Chromium."""
    system_tests(session, "tests/hub/test_browser.py")


@nox.session(default=False)
def bench(session):
    """Plural and its peers side by side. `nox -s bench -- --help` lists the rows."""
    session.env["UV_COMPILE_BYTECODE"] = "1"
    install(session, "bench")
    session.run("python", "-m", "compileall", "-q", "packages")
    session.run("python", "-m", "tests.benchmarks", *session.posargs)


@nox.session(default=False)
def workflow(session):
    """Lint the GitHub Actions workflow in the docs. Needs actionlint."""
    system_tests(session, "tests/runner/test_workflow.py")


@nox.session(default=False)
def sandbox(session):
    """The Runtimes' shared suite and the sandbox's own tests. Needs bubblewrap."""
    system_tests(session, "-k", "sandbox", "tests/runtimes")


@nox.session(default=False)
def ray(session):
    """The same on a two-node Ray cluster, in a network namespace that has only loopback."""
    install(session, "test", also=["ray"])
    pytest = ["python", "-m", "pytest", "-q", "-m", "system", "-k", "cluster", "tests/runtimes"]
    session.run("tests/runtimes/loopback-only", *pytest, external=True)


@nox.session(default=False, reuse_venv=False)
def lowest(session):
    """The protocol and the kit on the lowest versions that they declare, without the runner."""
    protocol, kit = (
        nox.project.load_toml(f"packages/plural-{name}/pyproject.toml")["project"]
        for name in ("protocol", "external")
    )
    extras = kit["optional-dependencies"]
    needs = [*protocol["dependencies"], *kit["dependencies"], *extras["langchain"], *extras["otel"]]
    # These go with the lowest langchain-core, though their metadata allows later ones.
    graph = ["langgraph==1.0.1", "langgraph-prebuilt==1.0.1", "langchain-openai"]
    tools = [
        "atif",
        "fastapi",
        "hypothesis",
        "jsonschema",
        "standardwebhooks",
        "trustme",
        "uvicorn",
    ]
    session.env.update({"PYTHONDONTWRITEBYTECODE": None})
    session.install(
        *("--editable=packages/plural-protocol", "--editable=packages/plural-external"),
        *(need.replace(">=", "==") for need in needs),
        *(*graph, *tools, "pytest", "pytest-asyncio", "pytest-timeout"),
    )
    # These need the runner, or frameworks that need later versions.
    others = ["across_networks", "adapter_openai_agents", "adapter_otel", "cut_connections"]
    others += ["episode_tools", "examples", "serve_jobs", "serve_shutdown", "tau_replay"]
    ignored = [f"--ignore=tests/kit/test_{name}.py" for name in others]
    ignored.append("--ignore=tests/protocol/test_atif.py")
    session.run("pytest", "-q", "tests/protocol", "tests/kit", *ignored)


@nox.session(default=False, python=["3.12", "3.13"])
def pythons(session):
    """The default tests on the later Pythons."""
    install(session, "test")
    session.run("pytest", "-q", "-n", "auto", *session.posargs)
