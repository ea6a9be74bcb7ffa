"""The arguments that every verb takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

from edgegen.build import Build
from edgegen.cli.terminal import Outcome, progress_bars
from edgegen.compiler import StageListener, compile_model
from edgegen.network import checked_name
from edgegen.options import Options
from edgegen.progress import working
from edgegen.runners.board import is_board
from edgegen.runners.board.link import Address
from edgegen.targets import TARGETS

PATH = click.Path(path_type=Path, readable=False)


class PlaceOrBoard(click.Choice):
    """One of the choices, or `serial:PORT`."""

    def __init__(self, places: Sequence[str]) -> None:
        super().__init__([*places, "serial:PORT"])

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not is_board(value):
            return super().convert(value, param, ctx)
        Address.of(value)  # refuses a wrong one before the model is compiled
        return value


_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "target": {"metavar": "TARGET", "help": f"{', '.join(TARGETS)}. The first is the default."},
    "input-range": {
        "metavar": "[NAME=]LO:HI",
        "multiple": True,
        "help": "An input's real range, or one a channel with commas.",
    },
    "input-shape": {"metavar": "[NAME=]1,3,96,96", "multiple": True, "help": "Fixes an input's symbolic sizes."},
    "input-type": {
        "metavar": "[NAME=]uint8|int8|int16",
        "multiple": True,
        "help": "Takes pixels or a sensor's counts as they are: the lowest integer is LO and the highest is HI.",
    },
    "input-layout": {
        "metavar": "[NAME=]channels-last",
        "multiple": True,
        "help": "Takes an NCHW input as a camera gives it.",
    },
    "feed-rows": {"is_flag": True, "help": "Asks for the first input's rows as they are needed, and stores no frame."},
    "output": {"metavar": "TENSOR", "multiple": True, "help": "Ends the graph at this tensor. Repeatable."},
    "state": {
        "metavar": "OUTPUT=INPUT",
        "multiple": True,
        "help": "Carries an output to an input between calls. Repeatable.",
    },
    "slide": {
        "metavar": "[NAME=]AXIS:HOP",
        "multiple": True,
        "help": "Takes only the HOP newest steps of the model's window along AXIS.",
    },
    "stream": {
        "metavar": "[NAME=]AXIS:HOP",
        "multiple": True,
        "help": "Maps an endless signal along AXIS to a signal, HOP steps a run.",
    },
    "features": {"metavar": "FILE.toml", "help": "Puts an audio front end before the model, which then takes PCM."},
    "accuracy": {"metavar": "DB", "help": "The SQNR that each output should reach. By default 40, and 50 if cheap."},
    "ram": {"metavar": "BYTES", "help": "The budget for the arena and the state, such as 48000 or 48k."},
    "weight-budget": {"metavar": "BYTES", "help": "The budget for the constants in flash."},
    "weights": {"metavar": "int16|int8", "help": "The weights' width. By default int16."},
    "bgr": {"is_flag": True, "help": "Reads images as blue, green, red."},
}


@dataclass(frozen=True)
class Job:
    model: Path
    name: str
    calibration: Path | None
    options: Options
    as_json: bool

    def build(self, listener: StageListener | None = None) -> Build:
        with working("Compiling the model"):
            return Build(compile_model(self.model, self.options, self.calibration, listener), self.name)


def takes_job(verb: Callable[..., Outcome]) -> Callable[..., None]:
    """Adds the shared arguments to a verb, which gets them as its first parameter, and shows its outcome."""

    @wraps(verb)
    def with_job(model: Path, name: str | None, calibration: Path | None, as_json: bool, **values: Any) -> None:
        given = {key: values.pop(key) for key in (option.replace("-", "_") for option in _COMPILER_OPTIONS)}
        with progress_bars():
            outcome = verb(
                Job(model, checked_name(name, model), calibration, Options.parse(**given), as_json), **values
            )
        outcome.show(as_json)

    decorators = [
        click.argument("model", type=PATH),
        click.option("--calibration", type=PATH, metavar="DATA", help="Samples that set the ranges."),
        *(click.option(f"--{option}", **settings) for option, settings in _COMPILER_OPTIONS.items()),
        click.option("--name", metavar="NAME", help="The prefix of the C's files and names. By default the model's."),
        click.option("--json", "as_json", is_flag=True, help="Prints the result as one JSON object."),
    ]
    command: Callable[..., None] = with_job
    for decorator in reversed(decorators):
        command = decorator(command)
    return command
