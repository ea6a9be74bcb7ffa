"""The command line."""

import io
import sys

import click

from edgegen.cli.verbs import build, run, verify
from edgegen.errors import EdgegenError, InternalError, printable
from edgegen.version import __version__

REFUSED = 2


@click.group(
    commands=[build, run, verify], context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="edgegen")
def edgegen() -> None:
    """Compiles ONNX models to standalone int16 fixed-point C.

    The exit status is 0 when done, 1 when a check failed, and 2 when refused.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a model's names may hold what the locale cannot
            stream.reconfigure(errors="backslashreplace")
    try:
        edgegen(prog_name="edgegen")
    except EdgegenError as refusal:
        _refuse(str(refusal))
    except MemoryError:
        _refuse("This machine ran out of memory. Use fewer samples or a smaller input.")
    except InternalError as fault:
        _refuse(
            f"One of edgegen's own checks failed, so nothing was written: {printable(str(fault))}. Please report this."
        )


def _refuse(message: str) -> None:
    click.echo(f"edgegen: {message}", err=True)
    sys.exit(REFUSED)
