"""Widens a Precision until it is accurate enough: measure, find where the error enters, and mend that most cheaply."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import inf
from operator import or_

from edgegen.graph import Array
from edgegen.primitives import Choice
from edgegen.primitives.choices import PORT_CHOICES
from edgegen.progress import working
from edgegen.quantize import Calibrated, Precision, Quantized, quantize
from edgegen.search.blame import Culprit, blame
from edgegen.search.cover import cheapest_cover
from edgegen.search.price import Price, price_of
from edgegen.search.remedies import Remedies
from edgegen.search.trial import Trial
from edgegen.search.yardstick import Score, Yardstick

MOST_ROUNDS = 24
SPARE_WORK = 3 << 30  # on the runs towards a goal that is welcome, but not needed
# One error can hide another, as when an input and then its square both round to zero. So a round may gain nothing.
MOST_IDLE_ROUNDS = 4
NOTICEABLE_DB = 1
# Beside a gross error the others cannot be told well, so a round aims no further than this.
LONGEST_STRIDE_DB = 20
LEAST_SHARE = 0.002  # of the noise, for which a remedy is tried
NOTABLE_SHARE = 0.05  # of what a round is to remove
LEAST_COST = 0.005  # of a remedy, as a share of the model's price
MOST_DISPARITY = 30  # between the remedies of one round, in what each gains for its price
MOST_PRICED_NODES = 12_000  # in a round: the model's nodes, times the remedies that are priced
FEWEST_PRICED = 8


@dataclass(frozen=True)
class Attempt:
    precision: Precision
    quantized: Quantized
    price: Price
    outputs: Sequence[Array]  # the real ones, on the trial
    score: Score


@dataclass(frozen=True)
class Goal:
    db: float
    ruled_out: Choice = Choice.NONE
    leniency_db: float = 0  # for the views by column and by sample
    most_cycles: float = inf
    is_needed: bool = True  # or only welcome, and so not worth a long search

    def score(self, attempt: Attempt) -> Score:
        return attempt.score.lenient(self.leniency_db)

    def is_met_by(self, attempt: Attempt) -> bool:
        return self.score(attempt).db >= self.db

    def gain_db(self, before: Attempt, after: Attempt) -> float:
        old, new = self.score(before), self.score(after)
        return max(new.db - old.db, new.total_db - old.total_db)


class Widener:
    """Works on one trial. One that comes `after` another checks it, on a model not fitted to the held-out samples."""

    def __init__(self, calibrated: Calibrated, trial: Trial, after: Widener | None = None) -> None:
        self._calibrated, self.trial, self._hold_out = calibrated, trial, after is not None
        is_made_up = calibrated.calibration.guessed is not None
        self.yardstick: Yardstick = Yardstick(
            calibrated.model,
            trial.run_float(calibrated.model),
            others=after.yardstick.exact if after else (),
            overall_only=is_made_up,
        )
        self._spare_rounds = max(2, min(SPARE_WORK // trial.work, MOST_ROUNDS))

    def attempt(self, precision: Precision) -> Attempt:
        quantized = self._quantized(precision)
        outputs = self.trial.run_integer(quantized.model)
        return Attempt(precision, quantized, price_of(quantized.model.graph), outputs, self.yardstick.score(outputs))

    def culprits(self, attempt: Attempt, score: Score | None = None, seed: int = 0) -> list[Culprit]:
        return blame(attempt.quantized, self.trial, score or attempt.score, seed)

    def obstacles(self, attempt: Attempt) -> list[Culprit]:
        """The culprits that no wider format would mend. Others may hide them, and so are mended on trial first."""
        for _ in range(MOST_IDLE_ROUNDS):
            culprits = self.culprits(attempt)
            remedies = [
                self._remedies.next_for(each, attempt.quantized, attempt.precision, Choice.HEADROOM)
                for each in culprits
            ]
            stubborn = [culprit for culprit, remedy in zip(culprits, remedies, strict=True) if not remedy]
            if not culprits or sum(culprit.share for culprit in stubborn) > 1 / 2:
                return stubborn
            notable = (
                remedy for culprit, remedy in zip(culprits, remedies, strict=True) if culprit.share > LEAST_SHARE
            )
            attempt = self.attempt(reduce(or_, notable, attempt.precision))
        return culprits

    def widened(self, start: Attempt, goal: Goal) -> Attempt:
        """Meets the goal, or comes as near to it as it can."""
        best, latest, idle_rounds = start, start, 0
        rounds = MOST_ROUNDS if goal.is_needed else self._spare_rounds
        taken: dict[Precision, Price] = {}
        kept = dict(taken)
        with working("Searching for the precision", rounds) as task:
            while not goal.is_met_by(best) and task.done < rounds and idle_rounds < MOST_IDLE_ROUNDS:
                if not (remedies := self._chosen(latest, goal, seed=task.done)):
                    break
                latest = self.attempt(reduce(or_, remedies, latest.precision))
                if latest.price.worst_cycles > goal.most_cycles:
                    break
                taken |= remedies
                task.done, idle_rounds = task.done + 1, idle_rounds + 1
                if goal.is_met_by(latest) or goal.gain_db(best, latest) >= NOTICEABLE_DB:
                    best, kept, idle_rounds = latest, dict(taken), 0
            return self._pruned(best, kept, goal)

    def _chosen(self, attempt: Attempt, goal: Goal, seed: int) -> dict[Precision, Price]:
        """The remedies for one round, with what each adds to the price."""
        score, spare_cycles = goal.score(attempt), goal.most_cycles - attempt.price.worst_cycles
        gains: dict[Precision, float] = defaultdict(float)
        for culprit in self.culprits(attempt, score, seed):
            if remedy := self._remedies.next_for(culprit, attempt.quantized, attempt.precision, goal.ruled_out):
                gains[remedy] += culprit.share
        prices = self._prices(attempt, gains)
        gains = {remedy: gains[remedy] for remedy, price in prices.items() if price.worst_cycles <= spare_cycles}
        # As shares of the noise: what may be left of it at the goal, and the floor that no remedy can remove.
        allowed, floor = _ratio(min(goal.db - score.db, LONGEST_STRIDE_DB)), 1 - sum(gains.values())
        if floor > max(allowed, _ratio(NOTICEABLE_DB)):
            return {}
        # It is not worth coming nearer to the floor than a tenth of it.
        to_remove = 1 - max(allowed, floor + 0.1 * floor * (1 - floor))
        # Nothing counts as free. A change to an input or an output can break firmware, so it comes after all else.
        least, dearest = 1 + attempt.price.total * LEAST_COST, sum(abs(price.total) for price in prices.values()) + 1
        costs = {each: max(prices[each].total, least) + (dearest if each.only(PORT_CHOICES) else 0) for each in gains}
        cover = cheapest_cover(gains, costs, to_remove)
        # The shares are estimates, and a cheap remedy often opens the way to another. So those that are far dearer
        # for their gain than the best notable one wait for a later round.
        values = {each: gains[each] / costs[each] for each in gains}
        notable = [values[each] for each in cover if gains[each] >= to_remove * NOTABLE_SHARE]
        fair = max(notable, default=0) / MOST_DISPARITY
        chosen = {}
        for remedy in cover:
            if values[remedy] >= fair and prices[remedy].worst_cycles <= spare_cycles:
                chosen[remedy] = prices[remedy]
                spare_cycles -= prices[remedy].worst_cycles
        return chosen

    def _prices(self, attempt: Attempt, gains: Mapping[Precision, float]) -> dict[Precision, Price]:
        """Of the remedies that gain most, as many as there is time to quantize the model for."""
        nodes = sum(1 for _ in attempt.quantized.model.graph.walk())
        ranked = sorted(gains, key=lambda each: -gains[each])[: max(FEWEST_PRICED, MOST_PRICED_NODES // (nodes + 1))]
        models = {
            each: self._quantized(attempt.precision | each).model for each in ranked if gains[each] >= LEAST_SHARE
        }
        return {remedy: price_of(model.graph) - attempt.price for remedy, model in models.items()}

    def _pruned(self, attempt: Attempt, taken: dict[Precision, Price], goal: Goal) -> Attempt:
        """Without those remedies that later ones have made needless. The ports' and the dearest are tried first."""
        ranked = sorted(taken, key=lambda each: (not each.only(PORT_CHOICES), -taken[each].total))
        worthwhile = [
            each for each in ranked if each.only(PORT_CHOICES) or taken[each].total > attempt.price.total / 100
        ]
        for remedy in worthwhile[: self._spare_rounds] if len(taken) > 1 else []:
            simpler = self.attempt(attempt.precision - remedy)
            loses_little = not goal.is_met_by(attempt) and goal.gain_db(simpler, attempt) < NOTICEABLE_DB / 2
            if (goal.is_met_by(simpler) or loses_little) and simpler.price.total <= attempt.price.total:
                attempt = simpler
        return attempt

    def _quantized(self, precision: Precision) -> Quantized:
        return quantize(self._calibrated, precision, hold_out=self._hold_out)

    @cached_property
    def _remedies(self) -> Remedies:
        return Remedies(self._calibrated)


def _ratio(db: float) -> float:
    """The share of the noise that is left after a gain of `db`."""
    return 10 ** (-db / 10)
