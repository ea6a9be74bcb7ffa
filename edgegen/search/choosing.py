"""Chooses a build's Precision from its options, and checks it on samples that nothing was fitted to."""

from __future__ import annotations

from dataclasses import dataclass, replace

from edgegen.accuracy import OutputAccuracy, output_accuracies
from edgegen.options import Options
from edgegen.primitives import Choice
from edgegen.primitives.choices import PORT_CHOICES
from edgegen.progress import working
from edgegen.quantize import Calibrated, Precision
from edgegen.search.blame import Culprit
from edgegen.search.mixtures import with_mixtures
from edgegen.search.price import Price
from edgegen.search.trial import Trial
from edgegen.search.weight_budget import Meters, all_byte_weights, within_budget
from edgegen.search.widening import Attempt, Goal, Widener
from edgegen.search.yardstick import Score

# By default a build spends whatever NEEDED_DB takes, and then a SPARE_SHARE more cycles on the way to WANTED_DB.
NEEDED_DB, WANTED_DB, SPARE_SHARE = 40, 50, 0.1
# A column or a sample gets whatever it takes only up to LENIENCY_DB below NEEDED_DB. The rest of the way may cost the
# SPARE_SHARE, or FEW_CYCLES if that is more.
LENIENCY_DB, FEW_CYCLES = 10, 20_000
# A figure from a few samples is uncertain, so the search aims this far beyond the one that is needed, or wanted.
NEEDED_MARGIN_DB, WANTED_MARGIN_DB = 1, 3
CAREFUL_SIZE = 3  # how many times more samples the search takes when it is given a goal
CHECK_LENGTH = 8  # how many times longer the streams of the check are than those of the search


@dataclass(frozen=True)
class Check:
    """The chosen Precision on the held-out samples, with ranges and rounding that were fitted to the others."""

    widener: Widener
    attempt: Attempt
    saturated_db: float | None  # its figure at first, if those samples showed that it needed more headroom

    @property
    def score(self) -> Score:
        return self.attempt.score

    @property
    def outputs(self) -> list[OutputAccuracy]:
        model, exact = self.attempt.quantized.model, self.widener.yardstick.exact
        return self.score.overall(output_accuracies(model, exact, self.attempt.outputs))

    def culprits(self) -> list[Culprit]:
        return self.widener.obstacles(self.attempt)


@dataclass(frozen=True)
class Chosen:
    precision: Precision
    plain_db: float  # on the search's samples, before anything was widened
    plain_price: Price
    widened_price: Price
    narrowing_cost_db: float | None  # if `--weight-budget` narrowed any layer
    is_cut_short: bool  # whether that budget left no room for what was widened
    check: Check | None  # if there are samples to hold out


def choose_precision(calibrated: Calibrated, options: Options, meters: Meters) -> Chosen:
    """Weights are narrowed last, since the search is not to make up for noise that the user chose."""
    model, recording = calibrated.model, calibrated.recording
    needed_db = NEEDED_DB if options.accuracy is None else options.accuracy
    # Made-up samples are no reason to change what the firmware sees.
    ruled_out = Choice.NONE if calibrated.calibration.guessed is None else PORT_CHOICES
    needed = Goal(needed_db + NEEDED_MARGIN_DB, ruled_out, LENIENCY_DB if options.accuracy is None else 0)
    size = 1 if options.accuracy is None else CAREFUL_SIZE
    with working("Measuring the accuracy"):
        widener = Widener(calibrated, Trial.of(model, with_mixtures(model, recording), size=size))
        plain = widener.attempt(Precision())
        widened = widener.widened(plain, needed)
        if options.accuracy is None:
            cycles = widened.price.worst_cycles
            most_cycles = cycles + max(cycles * SPARE_SHARE, FEW_CYCLES)
            widened = widener.widened(
                widened, replace(needed, db=NEEDED_DB, leniency_db=0, most_cycles=most_cycles, is_needed=False)
            )
            most_cycles = max(cycles * (1 + SPARE_SHARE), widened.price.worst_cycles)
            wanted = Goal(WANTED_DB + WANTED_MARGIN_DB, PORT_CHOICES, most_cycles=most_cycles, is_needed=False)
            widened = widener.widened(widened, wanted)
    checker, saturated_db = None, None
    if calibrated.held_out.any():
        with working("Checking on held-out samples"):
            checker = Widener(
                calibrated,
                Trial.of(model, recording, calibrated.held_out, length=CHECK_LENGTH, size=size),
                after=widener,
            )
            # New samples and longer streams may show what the search could not see, such as too little headroom.
            first = checker.attempt(widened.precision)
            widened = checker.widened(first, replace(needed, db=needed_db, is_needed=False))
            if (widened.precision - first.precision).only(Choice.HEADROOM):
                saturated_db = first.score.db

    precision, narrowing_cost_db = widened.precision, None
    if options.weights == "int8":
        precision |= all_byte_weights(calibrated)
    if options.weight_budget is not None:
        with working("Fitting the weight budget"):
            fitting = within_budget(options.weight_budget, precision, calibrated, widener, meters)
        if fitting != precision:
            judge = checker or widener
            precision, narrowing_cost_db = fitting, judge.attempt(precision).score.db - judge.attempt(fitting).score.db
    is_cut_short = bool(widened.precision - precision)
    # Neither of these means anything to a layer with int8 weights.
    precision -= Precision.of(Choice.CUT_SUM | Choice.WIDE_WEIGHTS, precision.only(Choice.BYTE_WEIGHTS).choices)
    check = None
    if checker:
        check = Check(checker, widened if precision == widened.precision else checker.attempt(precision), saturated_db)
    return Chosen(precision, plain.score.db, plain.price, widened.price, narrowing_cost_db, is_cut_short, check)
