"""Read the manual's pages, and follow one as a reader would."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.processes import free_port, wait_until, write_files

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/**/*.md")),
]

_PORTS = ("8000", "7587")
_INSTALLING = re.compile(r"-m venv|pip install")
_END = "--- exited with"


class Block(NamedTuple):
    language: str
    text: str
    # From "Save this as `NAME`:" just above it.
    file: str | None


def parse(text):
    return MarkdownIt("commonmark").enable("table").parse(text)


def inlines(page):
    return [part for token in parse(page.read_text()) for part in token.children or ()]


def blocks(text):
    tokens = parse(text)
    for index, token in enumerate(tokens):
        if token.type == "fence":
            above = tokens[index - 2].content if index > 1 else ""
            saved = re.search(r"Save\s[^.]*\sas\s`([^`]+)`:$", above)
            yield Block(token.info, token.content, saved and saved[1])


def follow(text, folder, *, install=False):
    """Save a page's files, type its commands into one shell, and check the output that it shows.

    Only the ports and the checkout's path differ from the page. Without *install*, the lines that
    make environments are left out, and this environment stands in.
    """
    free = set()
    while len(free) < len(_PORTS):
        free.add(free_port())
    for written, port in zip(_PORTS, free, strict=True):
        text = text.replace(f"127.0.0.1:{written}", f"127.0.0.1:{port}")
    text = text.replace("/path/to/plural", str(ROOT))
    if not install:
        text = text.replace("team/bin/", "")
    printed, typed = "", 0
    with _shell(folder) as type_line:
        for block in blocks(text):
            if block.file:
                write_files(Path(type_line("pwd").strip()), {block.file: block.text})
            elif block.language == "bash":
                lines = block.text.replace("\\\n", " ").splitlines()
                lines = [line for line in lines if install or not _INSTALLING.search(line)]
                printed, typed = "".join(map(type_line, lines)), typed + len(lines)
            elif block.language == "text":
                assert shows(printed, block.text), f"The page has\n{block.text}\nand not\n{printed}"
    return typed


def shows(printed, excerpt):
    """Spacing aside, is *excerpt* in what was *printed*? An … or a Job's id stands for any text."""
    parts = re.split(r"…|\d{8}-\d{6}-\w{7}", excerpt)
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in parts)
    return bool(re.search(pattern, " ".join(printed.split())))


@contextlib.contextmanager
def _shell(folder):
    """Yield a function that types a line, checks its exit code, and returns what it printed."""
    log = folder.with_suffix(".log")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with log.open("a") as output:
        shell = subprocess.Popen(
            ["bash", "--norc", "-o", "pipefail"],
            cwd=folder,
            env={**os.environ, "PATH": path},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            text=True,
            bufsize=1,
            start_new_session=True,
        )

    def type_line(line):
        before = len(log.read_text())
        shell.stdin.write(f'{line}\necho "{_END} $?"\n')
        ended = wait_until(lambda: re.search(rf"{_END} (\d+)\n", log.read_text()[before:]), 170)
        printed = ended.string[: ended.start()]
        expected = re.search(r"# exits with (\d+)$", line)
        assert ended[1] == (expected[1] if expected else "0"), f"{line}\n{printed}"
        assert "Traceback" not in printed, f"{line}\n{printed}"
        if server := re.search(r"127\.0\.0\.1:(\d+) & ", line):
            wait_until(lambda: _answers(int(server[1])))
        return printed

    try:
        yield type_line
        type_line("wait")
    finally:
        # The shell leads a process group of its own, which holds whatever the page left running.
        os.killpg(shell.pid, signal.SIGKILL)
        shell.communicate()


def _answers(port):
    with (
        contextlib.suppress(OSError),
        socket.create_connection(("127.0.0.1", port), timeout=60) as connection,
    ):
        connection.sendall(b"GET / HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n")
        return connection.recv(1)
