"""The bubblewrap command: what a sandbox can see and do. Whatever isn't listed here is absent."""

import os
import secrets
import shutil
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import plural
import plural_runner
from plural.protocol.errors import InputError
from plural.protocol.limits import MIB
from plural_runner.definitions.environment import Runtime

HOME = "/workspace"
DEFAULT_MEMORY_MB = 1024

_DEFAULT_PROCESSES = 128
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SETTINGS = ("/etc/alternatives", "/etc/ld.so.cache")
_NETWORK_SETTINGS = (
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/resolv.conf",
    "/etc/ssl/certs",
)
_OURS = [Path(package.__path__[0]) for package in (plural, plural_runner)]


class Walls:
    """*private* folders and files are hidden even if they lie in one that is shown."""

    def __init__(self, runtime: Runtime, private: Collection[Path]) -> None:
        bubblewrap = shutil.which("bwrap")
        if not bubblewrap:
            raise InputError(
                "This Job has a sandboxed Environment, which needs Linux and bubblewrap. "
                "Install it with: apt-get install bubblewrap (or dnf install bubblewrap)"
            )
        self.memory_mb = int(runtime.memory_mb or DEFAULT_MEMORY_MB)
        self._processes = int(runtime.processes or _DEFAULT_PROCESSES)
        # The kernel counts no processes of root's, so each of its sandboxes gets a user of its own.
        self._as_root = _is_real_root()
        scratch = ("--size", str(self.memory_mb * MIB // 2), "--perms", "1777", "--tmpfs")
        self._options = [
            bubblewrap,
            *("--unshare-ipc", "--unshare-pid", "--unshare-uts", "--unshare-cgroup-try"),
            *(() if runtime.network else ("--unshare-net",)),
            *("--cap-drop", "ALL"),
            *(("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID") * self._as_root),
            *(() if self._as_root else ("--unshare-user",)),
            *("--die-with-parent", "--new-session", "--hostname", "sandbox"),
            *("--proc", "/proc", "--dev", "/dev"),
            *(*scratch, HOME, *scratch, "/tmp", "--size", str(64 * MIB), *scratch[2:], "/dev/shm"),
            *_mounts([*_shown(runtime)], private),
        ]

    def environment(self, passed: Mapping[str, str]) -> dict[str, str]:
        return {
            "HOME": HOME,
            "USER": "sandbox",
            "LANG": "C.UTF-8",
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "PYTHONPATH": ":".join(map(str, [*(ours.parent for ours in _OURS), *_libraries()])),
            **passed,
        }

    def command(self, files: Mapping[str, str], opened: list[int]) -> list[str]:
        """Show a Task's *files* under HOME. The caller passes on and closes what is *opened*."""
        options = list(self._options)
        folders = {f"{HOME}/{name.partition('/')[0]}" for name in files}
        for folder in folders:
            options += ["--perms", "0755", "--tmpfs", folder]
        for name, path in files.items():
            options += _parents(Path(HOME, name))
            if self._as_root and not Path(path).stat().st_mode & 0o004:
                opened.append(os.open(path, os.O_RDONLY))
                options += ["--perms", "0444", "--ro-bind-data", str(opened[-1]), f"{HOME}/{name}"]
            else:
                options += ["--ro-bind", path, f"{HOME}/{name}"]
        for folder in (*folders, "/dev", "/"):
            options += ["--remount-ro", folder]
        user = 2**30 + secrets.randbelow(2**29) if self._as_root else 0
        return [
            *options,
            *("--chdir", HOME, "--", sys.executable, "-P", "-s", "-u"),
            *("-m", "plural_runner.runtime.sandbox.inside"),
            *map(str, (user, self.memory_mb * MIB, self._processes)),
        ]


def _is_real_root() -> bool:
    return os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split()[2] == "4294967295"


def _libraries() -> list[Path]:
    installed = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    installed += [e for e in sys.path if Path(e).name in ("site-packages", "dist-packages")]
    return [Path(entry).absolute() for entry in dict.fromkeys(installed)]


def _shown(runtime: Runtime) -> Iterator[Path]:
    yield from map(Path, (*_SYSTEM, *_SETTINGS, *(_NETWORK_SETTINGS if runtime.network else ())))
    python = Path(sys.executable)
    pythons = {python, python.resolve(), Path(getattr(sys, "_base_executable", python))}
    # Never a whole prefix: it may be the project itself, or the home folder.
    for prefix in {Path(sys.prefix), Path(sys.base_prefix), *(p.parents[1] for p in pythons)}:
        yield from (prefix / name for name in ("bin", "lib", "lib64", "pyvenv.cfg"))
    yield from (*_libraries(), *_OURS)


def _mounts(shown: list[Path], private: Collection[Path]) -> Iterator[str]:
    """Mount from the top down, so that a project can hold its Python, or Python a project."""
    shown = [path for path in shown if path.exists()]
    hidden = {
        folder / path.resolve().relative_to(folder.resolve())
        for path in private
        for folder in shown
        if path.exists() and folder.resolve() in path.resolve().parents
    }.difference(shown)
    visible: dict[Path, bool] = {}
    for path in sorted({*shown, *hidden}):
        is_visible = next((visible[above] for above in path.parents if above in visible), False)
        visible[path] = path not in hidden
        if visible[path] and not is_visible:
            yield from (*_parents(path), "--ro-bind", str(path), str(path))
        elif is_visible and not visible[path]:
            cover = ("--size", str(MIB), "--tmpfs") if path.is_dir() else ("--ro-bind", os.devnull)
            yield from (*cover, str(path))


def _parents(path: Path) -> list[str]:
    """Make the folders above *path*, which bubblewrap's own would keep from another user."""
    return ["--perms", "0755", "--dir", str(path.parent)]
