"""The command line."""

import io
import sys
from collections.abc import Sequence

import click

from edgegen.builds.packages import CMAKE_DIRECTORY
from edgegen.cli.terminal import refuse
from edgegen.cli.verbs import VERBS
from edgegen.errors import EdgegenError, InternalError, printable
from edgegen.version import __version__


@click.group(commands=VERBS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="edgegen")
@click.version_option(
    CMAKE_DIRECTORY.as_posix(), "--cmake-dir", message="%(version)s", help="Show the folder of edgegen.cmake and exit."
)
def edgegen() -> None:
    """Compiles ONNX and .tflite models to standalone int16 fixed-point C.

    \b
    edgegen inspect kws.onnx
    edgegen build kws.onnx --calibration samples.npz -o firmware/model
    edgegen verify kws.onnx --calibration samples.npz --source firmware/model

    The exit status is 0 when done, 1 when a check failed, and 2 when refused.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a model's names may hold what the locale cannot
            stream.reconfigure(errors="backslashreplace")
    try:
        edgegen(arguments, prog_name="edgegen")
    except EdgegenError as refusal:
        refuse(str(refusal))
    except OSError as error:  # a place that may not be read, or a full disk under the compiler's scratch files
        refuse(f"{printable(str(error))}. Check the paths, their permissions and the free space.")
    except MemoryError:
        refuse("This machine ran out of memory. Use fewer samples or a smaller input.")
    except InternalError as fault:
        refuse(
            f"One of edgegen's own checks failed, so nothing was written: {printable(str(fault))}. Please report this."
        )
