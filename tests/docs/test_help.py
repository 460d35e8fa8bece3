"""The command line teaches itself: examples, completion and suggestions."""

import re
import shlex
import subprocess
from itertools import accumulate
from pathlib import Path

import click
import pytest

from plural import cli
from tests.docs.cli_page import every_command
from tests.docs.pages import PAGES, blocks, inlines
from tests.support.processes import PLURAL, plural, write_files

COMMANDS = every_command()
PROJECT = {
    "project.yaml": "",
    "agents/acme/agent.yaml": "external: {url: 'http://127.0.0.1:1', signing_key: ACME_KEY}",
    "agents/$(odd) name/agent.yaml": "",
    "tasks/stairs/task.yaml": "{expected: 1, verifiers: exact}",
    "tasks/stairs/instruction.md": "Count them.",
    "benchmarks/all/benchmark.yaml": "tasks: '*'",
    "tasks.py": """
import plural
open("imported", "w").close()
task = plural.Task(name="doors", instructions="Count them.", expected=1, verifiers=["exact"])
benchmark = plural.Benchmark(name="takeoff", tasks=[task])
""",
    ".plural/jobs/20270131-090000-123abcd/job.json": "",
}
# Types each argument and then Tab, and prints a line of what bash would offer.
PRESS_TAB = """
eval "$(_PLURAL_COMPLETE=bash_source plural)"
for line in "$@"; do
  read -ra COMP_WORDS <<< "$line"
  [[ $line == *" " ]] && COMP_WORDS+=("")
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
  _plural_completion plural
  echo "${COMPREPLY[*]}"
done
"""


def invocations(script):
    """Yield the arguments of each `plural` in a shell script."""
    for found in re.finditer(
        r"(?m)(?:^ *|[$|&] |\$\(|bin/)plural (.*)", script.replace("\\\n", "")
    ):
        words = shlex.shlex(found[1], posix=True, punctuation_chars=True)
        words.whitespace_split = True
        yield [*iter(words.get_token, None)]


def parsed(words):
    """Return the command that *words* call, or raise if it lacks one of their options."""
    words = words[: next((n for n, x in enumerate(words) if x[:1] in "|<>&)"), None)]
    command = cli.plural
    while isinstance(command, click.Group) and not words[0].startswith("-"):
        command = command.commands[words.pop(0)]
    _, extra, _ = command.make_parser(click.Context(command)).parse_args(words)
    assert [word for word in extra if not word.startswith("$")] == []
    return command


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example_whose_options_exist(name):
    command = COMMANDS[name]
    shown = command.get_help(click.Context(command)).partition("Example:")[2]
    called = [parsed(words) for words in invocations(shown)]
    assert called and (command in called or isinstance(command, click.Group))


def test_every_option_says_what_it_does():
    options = [(name, each) for name, command in COMMANDS.items() for each in command.params]
    shown = [(name, x) for name, x in options if isinstance(x, click.Option) and not x.hidden]
    assert [f"{name} {option.opts[0]}" for name, option in shown if not option.help] == []


def test_every_command_in_the_manuals_code_blocks_exists_with_its_options():
    scripts = [each for page in PAGES for each in blocks(page.read_text())]
    shell = [each.text for each in scripts if each.language in ("bash", "console", "yaml")]
    assert len([parsed(words) for script in shell for words in invocations(script)]) > 50


def test_every_command_and_option_that_the_manual_names_exists():
    spans = [x.content for page in PAGES for x in inlines(page) if x.type == "code_inline"]
    options = {flag for x in COMMANDS.values() for each in x.params for flag in each.opts}
    for span in spans:
        if called := re.match(r"plural( [a-z]+)+", span):
            words = called[0].split()
            name = max(filter(COMMANDS.get, accumulate(words, "{} {}".format)), key=len)
            assert name == called[0] or not isinstance(COMMANDS[name], click.Group), span
        if re.match("plural |--[a-z]", span):
            assert set(re.findall(r"(?<!\S)--[a-z-]+", span)) <= {*options, "--help"}, span


def test_tab_completes_commands_options_and_names_without_running_the_project(
    tmp_path, monkeypatch
):
    write_files(tmp_path, {**PROJECT, "benchmarks.py": "half written ("})
    monkeypatch.setenv("PATH", str(Path(PLURAL).parent), prepend=":")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    job = "20270131-090000-123abcd"
    offers = {
        "plural job res": "rescore resume",
        "plural run --fail": "--fail-under",
        "plural run --task ": "stairs doors",
        "plural run --benchmark ": "all takeoff",
        "plural run --task doors --agent ": "acme",
        "plural agent test a": "acme",
        "plural validate --task d": "doors",
        "plural job show ": f"latest {job}",
        "plural job report 2027": job,
        "plural compare acme ": f"acme latest {job}",
    }
    done = subprocess.run(
        ["bash", "-c", PRESS_TAB, "-", *offers],
        cwd=tmp_path / "tasks",
        capture_output=True,
        text=True,
    )
    assert dict(zip(offers, done.stdout.splitlines(), strict=True)) == offers
    assert not [*tmp_path.rglob("imported")]
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "click" in imported
    assert not imported & {"aiohttp", "asyncio", "cattrs", "ruamel", "sqlalchemy", "starlette"}


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("rnu", "Did you mean 'run'?"),
        ("job shw", "Did you mean 'show'?"),
        ("run --benchmrk all", "Did you mean '--benchmark'?"),
        ("run --task dors --agent acme", 'Did you mean "doors"?'),
        ("run --benchmark takeof --agent acme", 'Did you mean "takeoff"?'),
        ("run --task doors --agent acne", 'Did you mean "acme"?'),
        ("run --task all --agent acme", "Use --benchmark."),
        ("run --benchmark doors --agent acme", "Use --task."),
        ("job show lates", 'Did you mean "latest"?'),
        ("job show 20270131-090000-123abce", 'Did you mean "20270131-090000-123abcd"?'),
    ],
)
def test_a_mistyped_command_option_or_name_gets_a_suggestion(typed, advice, tmp_path):
    write_files(tmp_path, PROJECT)
    assert advice in plural(*typed.split(), cwd=tmp_path, code=2).stderr
