"""Real processes for tests: the `plural` command, and services on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

PLURAL = str(Path(sys.executable).with_name("plural"))


def plural(*arguments, cwd=None, env=None, input=None, code=0, timeout=150):
    """Run the command, and check its exit code and that it showed no traceback."""
    done = subprocess.run(
        [PLURAL, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert "Traceback" not in done.stderr, done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    """Return the first true result of *condition*. The bound only keeps a failure from hanging."""
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def listening(command, port, *, cwd=None, env=None, **options):
    """Run *command* for the length of the block, which starts once *port* takes connections."""
    process = subprocess.Popen(
        list(map(str, command)), cwd=cwd, env={**os.environ, **(env or {})}, **options
    )

    def is_up():
        assert process.poll() is None, f"{command} exited with {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_up)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextlib.contextmanager
def uvicorn(target, *flags, cwd, env=None):
    """Serve `module:app` and yield its port."""
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", target, "--port", port, "--log-level", "warning"]
    with listening([*command, *flags], port, cwd=cwd, env=env):
        yield port


def write_files(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
