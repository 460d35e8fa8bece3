"""A worker process: `python -m plural_runner.runtime.worker SOCKET LIFELINE`."""

import contextlib
import fcntl
import gc
import os
import signal
import socket
import sys

from plural_runner.runtime.worker.serve import serve


def die_with_the_job(lifeline: int) -> None:
    """Have the kernel end this process group when the Job's end of the pipe closes.

    That works even after `kill -9` of the Job, and while an App holds the interpreter's lock.
    """
    os.set_inheritable(lifeline, False)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    die_with_the_job(int(sys.argv[2]))
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    # Parsing a large State makes many objects and no cycles; collecting often would only slow it.
    gc.set_threshold(50_000)
    with contextlib.suppress(ConnectionError):
        serve(connection)
    os.killpg(0, signal.SIGKILL)
