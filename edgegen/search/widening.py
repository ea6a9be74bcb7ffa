"""Widens a Precision until it is accurate enough: measure, find where the error enters, and mend that most cheaply."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

from edgegen.graph import Array
from edgegen.primitives import Choice
from edgegen.primitives.choices import PORT_CHOICES
from edgegen.progress import working
from edgegen.quantize import Calibrated, Precision, Quantized, quantize
from edgegen.search.blame import Culprit, blame
from edgegen.search.cover import cheapest_cover
from edgegen.search.price import Price, price_of
from edgegen.search.remedies import Remedies
from edgegen.search.trial import TRIAL_WORK, Trial
from edgegen.search.yardstick import Score, Yardstick

MOST_ROUNDS = 24
# One error can hide another, as when an input and then its square both round to zero. So a round may gain nothing.
MOST_IDLE_ROUNDS = 4
NOTICEABLE_DB = 1
# Beside a gross error the others cannot be told well, so a round aims no further than this.
LONGEST_STRIDE_DB = 20
LEAST_SHARE = 0.002  # of the noise, for which a remedy is tried
MOST_PRICED_NODES = 12_000  # in a round: the model's nodes, times the remedies that are priced
FEWEST_PRICED = 8


@dataclass(frozen=True)
class Attempt:
    precision: Precision
    quantized: Quantized
    price: Price
    outputs: Sequence[Array]  # the real ones, on the trial
    score: Score


class Widener:
    """Works on one trial. With `hold_out`, on the model that was not fitted to the held-out samples."""

    def __init__(self, calibrated: Calibrated, trial: Trial, *, hold_out: bool = False) -> None:
        self._calibrated, self.trial, self._hold_out = calibrated, trial, hold_out
        is_made_up = calibrated.calibration.guessed is not None
        self.yardstick = Yardstick(calibrated.model, trial.run_float(calibrated.model), overall_only=is_made_up)
        # How many rounds are worth their time for a gain that is welcome, but not needed.
        self.spare_rounds = max(2, min(8 * TRIAL_WORK // trial.work, MOST_ROUNDS))

    def attempt(self, precision: Precision) -> Attempt:
        quantized = self._quantized(precision)
        outputs = self.trial.run_integer(quantized.model)
        return Attempt(precision, quantized, price_of(quantized.model.graph), outputs, self.yardstick.score(outputs))

    def culprits(self, attempt: Attempt, seed: int = 0) -> list[Culprit]:
        return blame(attempt.quantized, self.trial, attempt.score, seed)

    def widened(
        self, start: Attempt, goal_db: float, ruled_out: Choice, most_cycles: float = inf, rounds: int = MOST_ROUNDS
    ) -> Attempt:
        """Reaches `goal_db`, or comes as near as it can without the choices that are `ruled_out`."""
        best, latest, idle_rounds = start, start, 0
        taken: dict[Precision, Price] = {}
        kept = dict(taken)
        with working("Searching for the precision", rounds) as task:
            while best.score.db < goal_db and task.done < rounds and idle_rounds < MOST_IDLE_ROUNDS:
                remedies = self._chosen(latest, goal_db, ruled_out, most_cycles - latest.price.cycles, task.done)
                if (
                    not remedies
                    or (latest := self.attempt(_joined(latest.precision, *remedies))).price.cycles > most_cycles
                ):
                    break
                taken |= remedies
                task.done, idle_rounds = task.done + 1, idle_rounds + 1
                if latest.score.db >= goal_db or _gain_db(best, latest) >= NOTICEABLE_DB:
                    best, kept, idle_rounds = latest, dict(taken), 0
            return self._pruned(best, kept, goal_db)

    def _chosen(
        self, attempt: Attempt, goal_db: float, ruled_out: Choice, spare_cycles: float, seed: int
    ) -> dict[Precision, Price]:
        """The remedies for one round, with what each adds to the price."""
        gains: dict[Precision, float] = defaultdict(float)
        for culprit in self.culprits(attempt, seed):
            if remedy := self._remedies.next_for(culprit, attempt.quantized, attempt.precision, ruled_out):
                gains[remedy] += culprit.share
        most = max(FEWEST_PRICED, MOST_PRICED_NODES // (1 + sum(1 for _ in attempt.quantized.model.graph.walk())))
        likely = [
            remedy for remedy in sorted(gains, key=lambda each: -gains[each])[:most] if gains[remedy] >= LEAST_SHARE
        ]
        prices = {
            remedy: price_of(self._quantized(attempt.precision | remedy).model.graph) - attempt.price
            for remedy in likely
        }
        gains = {remedy: gains[remedy] for remedy in likely if prices[remedy].cycles <= spare_cycles}
        # What no remedy can remove is a floor. It is not worth going far below that.
        floor, wanted = 1 - sum(gains.values()), _ratio(min(goal_db - attempt.score.db, LONGEST_STRIDE_DB))
        if floor > max(wanted, _ratio(NOTICEABLE_DB / 2)):
            return {}
        needed = 1 - max(wanted * _ratio(NOTICEABLE_DB), floor + 0.1 * floor * (1 - floor))
        # A change to an input or an output can break firmware, so it comes after all else.
        dearest = sum(abs(price.total) for price in prices.values()) + 1
        costs = {each: max(prices[each].total, 1) + (dearest if each.only(PORT_CHOICES) else 0) for each in gains}
        chosen = {}
        for remedy in cheapest_cover(gains, costs, needed):
            if prices[remedy].cycles <= spare_cycles:
                chosen[remedy] = prices[remedy]
                spare_cycles -= prices[remedy].cycles
        return chosen

    def _pruned(self, attempt: Attempt, taken: dict[Precision, Price], goal_db: float) -> Attempt:
        """Without those remedies that later ones have made needless. The ports' and the dearest are tried first."""
        ranked = sorted(taken, key=lambda each: (not each.only(PORT_CHOICES), -taken[each].total))
        worthwhile = [
            each for each in ranked if each.only(PORT_CHOICES) or taken[each].total > attempt.price.total / 100
        ]
        for remedy in worthwhile[: self.spare_rounds] if len(taken) > 1 else []:
            simpler = self.attempt(attempt.precision - remedy)
            loses_little = attempt.score.db < goal_db and _gain_db(simpler, attempt) < NOTICEABLE_DB / 2
            if (simpler.score.db >= goal_db or loses_little) and simpler.price.total <= attempt.price.total:
                attempt = simpler
        return attempt

    def _quantized(self, precision: Precision) -> Quantized:
        return quantize(self._calibrated, precision, hold_out=self._hold_out)

    @cached_property
    def _remedies(self) -> Remedies:
        return Remedies(self._calibrated)


def _gain_db(before: Attempt, after: Attempt) -> float:
    return max(after.score.db - before.score.db, after.score.total_db - before.score.total_db)


def _ratio(db: float) -> float:
    """The share of the noise that is left after a gain of `db`."""
    return 10 ** (-db / 10)


def _joined(precision: Precision, *more: Precision) -> Precision:
    for each in more:
        precision |= each
    return precision
