"""Finds and calls the programs that running the C takes."""

import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from edgegen.errors import EdgegenError, printable
from edgegen.progress import working

LINES_SHOWN = 12


class RunFailed(EdgegenError):
    """The C did not compile, or did not run to its end."""


def find_tool(names: Sequence[str], purpose: str, remedy: str) -> str:
    """The first of the programs called `names` that is installed."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise EdgegenError(f"{purpose} needs {names[0]}, which is not on PATH. {remedy}")


def call(
    command: Sequence[str | Path], folder: Path, failure: str, timeout: float | None = None, typed: str = ""
) -> str:
    """What the program printed. `failure` opens the message if it does not succeed."""
    try:
        with working(f"Running {printable(Path(command[0]).name)}"):
            done = subprocess.run(
                command, cwd=folder, input=typed, capture_output=True, text=True, errors="replace", timeout=timeout
            )
    except subprocess.TimeoutExpired as error:
        raise RunFailed(f"{failure}: it was still running after {timeout:.0f} s.") from error
    except OSError as error:
        raise EdgegenError(f"Cannot start {printable(str(command[0]))}: {error.strerror}.") from error
    if done.returncode:
        said = (done.stderr or done.stdout).splitlines()[:LINES_SHOWN] or [_ending(done.returncode)]
        raise RunFailed("\n  ".join([f"{failure}:", *map(printable, said)]))
    return done.stdout


def _ending(status: int) -> str:
    return (status < 0 and signal.strsignal(-status)) or f"Exit status {status}"
