"""Widens a Precision until it is accurate enough: measure, find where the error enters, and mend that most cheaply."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import inf
from operator import or_

from edgegen.graph import Array, Model
from edgegen.primitives import Choice
from edgegen.primitives.choices import PORT_CHOICES
from edgegen.progress import working
from edgegen.quantize import Calibrated, Precision, Quantized, quantize
from edgegen.search import tuning
from edgegen.search.attribution import ErrorSource, error_sources
from edgegen.search.cover import cheapest_cover
from edgegen.search.metric import Metric, Score
from edgegen.search.price import Price
from edgegen.search.remedies import Remedies
from edgegen.search.trial import Trial


@dataclass(frozen=True)
class Attempt:
    """One Precision, tried out."""

    precision: Precision
    quantized: Quantized
    price: Price
    outputs: Sequence[Array]  # as real values, for the trial's samples
    score: Score


@dataclass(frozen=True)
class Goal:
    db: float
    ruled_out: Choice = Choice.NONE
    leniency_db: float = 0  # by which a single column or sample may fall short of `db`
    most_cycles: float = inf
    most_peak_bytes: float = inf
    is_needed: bool = True  # or only welcome, and so not worth a long search

    def score(self, attempt: Attempt) -> Score:
        return attempt.score.lenient(self.leniency_db)

    def is_met_by(self, attempt: Attempt) -> bool:
        return self.score(attempt).db >= self.db

    def gain_db(self, before: Attempt, after: Attempt) -> float:
        old, new = self.score(before), self.score(after)
        return max(new.db - old.db, new.total_db - old.total_db)


class Widener:
    """Searches on one trial. With `hold_out` its models are not fitted to the held-out samples.

    `as_run` turns a model into the one that the trial runs.
    """

    def __init__(
        self,
        calibrated: Calibrated,
        trial: Trial,
        metric: Metric,
        *,
        hold_out: bool = False,
        as_run: Callable[[Model], Model] = lambda model: model,
    ) -> None:
        self._calibrated, self.trial, self.metric, self._hold_out, self._as_run = (
            calibrated,
            trial,
            metric,
            hold_out,
            as_run,
        )
        self._spare_rounds = max(2, min(tuning.SPARE_WORK // trial.work, tuning.MOST_ROUNDS))

    def attempt(self, precision: Precision) -> Attempt:
        return self.attempt_of(precision, self._quantized(precision))

    def attempt_of(self, precision: Precision, quantized: Quantized) -> Attempt:
        outputs = self.trial.run_integer(self._as_run(quantized.model))
        return Attempt(precision, quantized, Price.of(quantized.model.graph), outputs, self.metric.score(outputs))

    def sources(self, attempt: Attempt, score: Score | None = None, seed: int = 0) -> list[ErrorSource]:
        quantized = attempt.quantized
        quantized = replace(
            quantized, model=self._as_run(quantized.model), float_model=self._as_run(quantized.float_model)
        )
        return error_sources(quantized, self.trial, score or attempt.score, seed)

    def obstacles(self, attempt: Attempt) -> list[ErrorSource]:
        """The sources of error that no wider format would mend. Others may hide them, so it mends those first."""
        for _ in range(tuning.MOST_IDLE_ROUNDS):
            sources = self.sources(attempt)
            remedies = [
                self._remedies.next_for(each, attempt.quantized, attempt.precision, Choice.HEADROOM | Choice.ROOM)
                for each in sources
            ]
            unmendable = [source for source, remedy in zip(sources, remedies, strict=True) if not remedy]
            if not sources or sum(source.share for source in unmendable) > 1 / 2:
                return unmendable
            notable = (
                remedy for source, remedy in zip(sources, remedies, strict=True) if source.share > tuning.LEAST_SHARE
            )
            attempt = self.attempt(reduce(or_, notable, attempt.precision))
        return sources

    def widened(self, start: Attempt, goal: Goal) -> Attempt:
        """Meets the goal, or comes as near to it as it can."""
        best, latest, idle_rounds = start, start, 0
        rounds = tuning.MOST_ROUNDS if goal.is_needed else self._spare_rounds
        taken: dict[Precision, Price] = {}
        kept = dict(taken)
        with working("Searching for the precision", rounds) as task:
            while not goal.is_met_by(best) and task.done < rounds and idle_rounds < tuning.MOST_IDLE_ROUNDS:
                if not (remedies := self._chosen(latest, goal, seed=task.done)):
                    break
                latest = self.attempt(reduce(or_, remedies, latest.precision))
                if latest.price.worst_cycles > goal.most_cycles or latest.price.peak_bytes > goal.most_peak_bytes:
                    break
                taken |= remedies
                task.done, idle_rounds = task.done + 1, idle_rounds + 1
                if goal.is_met_by(latest) or goal.gain_db(best, latest) >= tuning.NOTICEABLE_DB:
                    best, kept, idle_rounds = latest, dict(taken), 0
            return self._pruned(best, kept, goal)

    def _chosen(self, attempt: Attempt, goal: Goal, seed: int) -> dict[Precision, Price]:
        """The remedies for one round, with what each adds to the price."""
        score, spare_cycles = goal.score(attempt), goal.most_cycles - attempt.price.worst_cycles
        gains: dict[Precision, float] = defaultdict(float)
        for source in self.sources(attempt, score, seed):
            if remedy := self._remedies.next_for(source, attempt.quantized, attempt.precision, goal.ruled_out):
                gains[remedy] += source.share
        gains = self._bundled(attempt, gains)
        prices = {x: Price.of(self._quantized(attempt.precision | x).model.graph) - attempt.price for x in gains}
        spare_bytes = goal.most_peak_bytes - attempt.price.peak_bytes
        gains = {
            x: gains[x]
            for x, price in prices.items()
            if price.worst_cycles <= spare_cycles and price.peak_bytes <= spare_bytes
        }
        # Both are shares of the present noise: `allowed` may remain at the goal, and no remedy can remove `floor`.
        allowed, floor = _ratio(min(goal.db - score.db, tuning.LONGEST_STRIDE_DB)), 1 - sum(gains.values())
        if floor > max(allowed, _ratio(tuning.NOTICEABLE_DB)):
            return {}
        # Stop once the noise is within 10% of the part that no widening can remove.
        to_remove = 1 - max(allowed, floor + 0.1 * floor * (1 - floor))
        # A change to an input or an output can break firmware, so it costs more than all other remedies together.
        least, port_cost = (
            1 + attempt.price.total * tuning.LEAST_COST,
            sum(abs(price.total) for price in prices.values()) + 1,
        )
        costs = {each: max(prices[each].total, least) + (port_cost if each.only(PORT_CHOICES) else 0) for each in gains}
        cover = cheapest_cover(gains, costs, to_remove)
        # The shares are estimates, and a cheap remedy often makes a costly one needless. So a remedy that gains far
        # less for its price than the best notable one waits for a later round.
        values = {each: gains[each] / costs[each] for each in gains}
        notable = [values[each] for each in cover if gains[each] >= to_remove * tuning.NOTABLE_SHARE]
        fair = max(notable, default=0) / tuning.MOST_DISPARITY
        chosen = {}
        for remedy in cover:
            if values[remedy] >= fair and prices[remedy].worst_cycles <= spare_cycles:
                chosen[remedy] = prices[remedy]
                spare_cycles -= prices[remedy].worst_cycles
        return chosen

    def _bundled(self, attempt: Attempt, gains: Mapping[Precision, float]) -> dict[Precision, float]:
        """Few enough remedies to price each. In a deep model the noise may be spread over hundreds of layers, of which
        none matters alone. So the remedies that gain least are joined into a few bundles, which are taken whole.
        """
        nodes = sum(1 for _ in attempt.quantized.model.graph.walk())
        most = max(tuning.FEWEST_PRICED, tuning.MOST_PRICED_NODES // (nodes + 1))
        ranked = sorted(gains, key=lambda each: -gains[each])
        # A change to a port is weighed against all other remedies, so it is never part of a bundle.
        alone = [
            x
            for index, x in enumerate(ranked)
            if (index < most and gains[x] >= tuning.LEAST_SHARE) or x.only(PORT_CHOICES)
        ]
        rest = [remedy for remedy in ranked if remedy not in alone]
        # Each bundle is twice as large as the one before, and so may gain about as much.
        bundles = [[x] for x in alone] + [
            rest[2 * (2**n - 1) : 2 * (2 ** (n + 1) - 1)] for n in range(len(rest).bit_length())
        ]
        joined = {reduce(or_, bundle): sum(gains[x] for x in bundle) for bundle in bundles if bundle}
        return {remedy: gain for remedy, gain in joined.items() if gain >= tuning.LEAST_SHARE}

    def _pruned(self, attempt: Attempt, taken: dict[Precision, Price], goal: Goal) -> Attempt:
        """Takes back each remedy that later ones made needless. It tries changes to ports first, then the costliest."""
        ranked = sorted(taken, key=lambda each: (not each.only(PORT_CHOICES), -taken[each].total))
        worthwhile = [
            each for each in ranked if each.only(PORT_CHOICES) or taken[each].total > attempt.price.total / 100
        ]
        for remedy in worthwhile[: self._spare_rounds] if len(taken) > 1 else []:
            simpler = self.attempt(attempt.precision - remedy)
            loses_little = not goal.is_met_by(attempt) and goal.gain_db(simpler, attempt) < tuning.NOTICEABLE_DB / 2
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
