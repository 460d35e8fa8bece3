"""Run one worker, hold it to its memory limit, and leave none of its processes behind.

    python -I -S keeper.py MEGABYTES SCRATCH SOCKET COMMAND...

The Job holds the other end of standard input, so the keeper notices even `kill -9` of the Job.
It is a process of its own so that no App can freeze it. When all is over, it writes the worker's
exit status, or "memory", to standard output, and it removes the folder SCRATCH unless that is "".
It imports little, as every worker waits for it.

Only Linux shows a process's memory and descendants. Elsewhere, the worker's process group is ended.
"""

import ctypes
import os
import select
import signal
import sys
import time

OUT_OF_MEMORY = "memory"
PARENT_DEATH_SIGNAL, DUMPABLE, CHILD_SUBREAPER = 1, 4, 36

_TICK_SECONDS = 0.05
# Finding descendants reads a file for each thread, so it gets only this share of the time.
_SEARCH_SHARE = 0.01


def set_process_option(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


def _descendants() -> list[int]:
    family = [os.getpid()]
    for pid in family:
        try:
            threads = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208
        except OSError:
            continue
        for thread in threads:
            family += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return family[1:]


def _kilobytes(pid: int, file: str, *fields: bytes) -> int:
    lines = _read(f"/proc/{pid}/{file}").splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(fields))


def _is_over(pids: list[int], megabytes: int) -> bool:
    quick = {pid: _kilobytes(pid, "status", b"RssAnon", b"RssShmem") for pid in pids}
    if sum(quick.values()) <= megabytes * 1024:
        return False
    # Slower, but it counts the pages that forked processes share only once.
    exact = (_kilobytes(pid, "smaps_rollup", b"Pss_Anon", b"Pss_Shmem") for pid in pids)
    return sum(each or quick[pid] for pid, each in zip(pids, exact, strict=True)) > megabytes * 1024


def _become(command: list[str]) -> None:
    os.setsid()
    set_process_option(PARENT_DEATH_SIGNAL, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if os.access("/proc/self/oom_score_adj", os.W_OK):
        # If the whole machine runs short, the kernel takes a worker and spares the Job.
        os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")
    os.execv(command[0], command)


def _watch(worker: int, megabytes: int) -> str | None:
    """Return how the worker ended, or None if it is no longer wanted."""
    job, family, search_at, was_over = os.getppid(), [worker], 0.0, False
    while not select.select([0], [], [], _TICK_SECONDS)[0] and os.getppid() == job:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == worker:
                return str(os.waitstatus_to_exitcode(ended[1]))
        if was_over or time.monotonic() > search_at:
            began, family = time.process_time(), _descendants()
            search_at = time.monotonic() + (time.process_time() - began) / _SEARCH_SHARE
        # Twice in a row, as a child that is just starting shows all of its parent's memory.
        is_over = _is_over(family, megabytes)
        if is_over and was_over:
            return OUT_OF_MEMORY
        was_over = is_over
    return None


def _kill(pid: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass


def _end_all(worker: int) -> None:
    """Orphans become this process's children, so none is left once it has no child."""
    _kill(-worker)
    while True:
        for pid in _descendants():
            _kill(pid)
        try:
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return


def keep(megabytes: int, scratch: str, socket: int, command: list[str]) -> None:
    set_process_option(CHILD_SUBREAPER, 1)
    if not (worker := os.fork()):
        _become(command)
    os.close(socket)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        ending = _watch(worker, megabytes)
    finally:
        _end_all(worker)
        if scratch:
            import shutil

            shutil.rmtree(scratch, ignore_errors=True)
    os.write(1, (ending or "").encode())


if __name__ == "__main__":
    keep(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4:])
    os._exit(0)
