"""Chooses a build's Precision from its options, and checks it on samples that nothing was fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgegen.graph import Array
from edgegen.options import Options
from edgegen.primitives import Choice
from edgegen.primitives.choices import PORT_CHOICES
from edgegen.progress import working
from edgegen.quantize import Calibrated, Precision
from edgegen.quantize.accuracy import OutputAccuracy, output_accuracies
from edgegen.search import tuning
from edgegen.search.attribution import ErrorSource
from edgegen.search.metric import Score
from edgegen.search.mixtures import with_mixtures
from edgegen.search.price import Price
from edgegen.search.trial import Trial
from edgegen.search.weight_budget import FlashMeters, fewest_bytes, with_int8_weights, within_budget
from edgegen.search.widening import Attempt, Goal, Widener


@dataclass(frozen=True)
class HeldOut:
    """How the chosen Precision does on the held-out samples, with ranges and rounding fitted only to the others."""

    sample_numbers: Array
    sample_count: int  # of those whose outputs were scored
    outputs: list[OutputAccuracy]
    score: Score
    usual_outputs: Sequence[Array]  # the float model's, on these samples and the search's
    saturated_db: float | None  # the SQNR before the search added headroom for these samples, if it did
    obstacles: list[ErrorSource]  # that no wider format would mend; looked for only if the goal was missed


@dataclass(frozen=True)
class Chosen:
    precision: Precision
    plain_db: float  # on the search's samples, before anything was widened
    plain_price: Price
    widened_price: Price
    narrowing_cost_db: float | None  # if `--weight-budget` narrowed any layer
    is_cut_short: bool  # whether that budget left no room for what was widened
    held_out: HeldOut | None  # if there are samples to hold out


def choose_precision(calibrated: Calibrated, options: Options, meters: FlashMeters) -> Chosen:
    """Weights are narrowed last, since the search is not to make up for noise that the user chose."""
    model, recording = calibrated.model, calibrated.recording
    needed_db = tuning.NEEDED_DB if options.accuracy is None else options.accuracy
    # Made-up samples are no reason to change what the firmware sees.
    ruled_out = Choice.NONE if calibrated.calibration.guessed is None else PORT_CHOICES
    needed = Goal(needed_db + tuning.NEEDED_MARGIN_DB, ruled_out, tuning.LENIENCY_DB if options.accuracy is None else 0)
    size = 1 if options.accuracy is None else tuning.CAREFUL_SIZE
    with working("Measuring the accuracy"):
        widener = Widener(calibrated, Trial.of(model, with_mixtures(model, recording), size=size))
        plain = widener.attempt(Precision())
        widened = widener.widened(plain, needed)
        if options.accuracy is None:
            cycles = widened.price.worst_cycles
            most_cycles = cycles + max(cycles * tuning.SPARE_SHARE, tuning.FEW_CYCLES)
            widened = widener.widened(
                widened, replace(needed, db=tuning.NEEDED_DB, leniency_db=0, most_cycles=most_cycles, is_needed=False)
            )
            most_cycles = max(cycles * (1 + tuning.SPARE_SHARE), widened.price.worst_cycles)
            wanted = Goal(
                tuning.WANTED_DB + tuning.WANTED_MARGIN_DB, PORT_CHOICES, most_cycles=most_cycles, is_needed=False
            )
            widened = widener.widened(widened, wanted)
    checker, saturated_db = None, None
    if calibrated.held_out.any():
        with working("Checking on held-out samples"):
            checker = Widener(
                calibrated,
                Trial.of(model, recording, calibrated.held_out, length=tuning.CHECK_LENGTH, size=size),
                after=widener,
            )
            # New samples and longer streams may show what the search could not see, such as too little headroom.
            first = checker.attempt(widened.precision)
            widened = checker.widened(first, replace(needed, db=needed_db, is_needed=False))
            if (widened.precision - first.precision).only(Choice.HEADROOM):
                saturated_db = first.score.db

    precision, judge = widened.precision, checker or widener
    with working("Choosing the weights' widths"):
        if options.weights == "int8":
            precision = with_int8_weights(precision, calibrated)
        as_asked = precision
        if options.weights == "auto":
            precision = fewest_bytes(needed, precision, calibrated, judge, meters.fixed)
        if options.weight_budget is not None:
            precision = within_budget(options.weight_budget, precision, calibrated, judge, meters)
    narrowing_cost_db = None
    if precision != as_asked:
        narrowing_cost_db = judge.attempt(as_asked).score.db - judge.attempt(precision).score.db
    is_cut_short = bool((widened.precision - precision).only(~(Choice.CUT_SUM | Choice.WIDE_WEIGHTS)))
    held_out = None
    if checker:
        final = widened if precision == widened.precision else checker.attempt(precision)
        held_out = _held_out(checker, final, saturated_db, needed_db)
    return Chosen(precision, plain.score.db, plain.price, widened.price, narrowing_cost_db, is_cut_short, held_out)


def _held_out(checker: Widener, attempt: Attempt, saturated_db: float | None, needed_db: float) -> HeldOut:
    trial, metric, score = checker.trial, checker.metric, attempt.score
    outputs = score.overall(output_accuracies(attempt.quantized.model, metric.exact, attempt.outputs))
    obstacles = checker.obstacles(attempt) if score.db < needed_db else []
    return HeldOut(np.unique(trial.numbers), trial.sample_count, outputs, score, metric.usual, saturated_db, obstacles)
