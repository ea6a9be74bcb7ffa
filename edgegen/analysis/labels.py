"""Matches the labels of the data with a model's classes, and counts the right and the wrong answers."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgegen.checks import Finding
from edgegen.errors import quoted, some_of
from edgegen.graph import Array, Port
from edgegen.quantize.accuracy import classes, is_scores

MOST_SCORES_FOR_TWO_LABELS = 16  # a wider output is a reconstruction, and has no score for each class
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_NO_ACCURACY = dict.fromkeys(["accuracy", "float_accuracy", "labelled_samples", "class_order", "classes", "confusions"])


class _NoMatch(Exception):
    """Why labels that seem to be meant for the model cannot be matched with its classes."""


@dataclass(frozen=True)
class Answers:
    """What the integer model and the float one give at one output."""

    port: Port
    ours: Array
    exact: Array

    @property
    def size(self) -> int:
        return int(self.exact[0].size)

    @property
    def is_label(self) -> bool:
        return self.size == 1 and self.port.dtype.kind != "f"

    @property
    def is_probability(self) -> bool:
        return self.size == 1 and not self.is_label and np.allclose(self.exact, self.exact.clip(0, 1), atol=1e-6)

    @property
    def our_classes(self) -> Array:
        return classes(self.port, self.ours).astype(np.int64)

    @property
    def float_classes(self) -> Array:
        return classes(self.port, self.exact).astype(np.int64)


@dataclass(frozen=True)
class _Match:
    answers: Answers  # of the output that the labels are compared with
    wanted: Array  # the number of each sample's class, or NaN
    order: str  # where those numbers come from: the "model", the "sorted" names, or the data's own "numbers"
    names: Mapping[int, str] = field(default_factory=dict)
    findings: Sequence[Finding] = ()


def label_results(
    outputs: Sequence[Answers], labels: Array | None, samples: Array
) -> tuple[dict[str, Any], list[Finding]]:
    """The keys of `verify` that need labels, and findings. `outputs` are for those of the `samples`, by number."""
    try:
        match = None if labels is None else _matched(outputs, labels)
    except _NoMatch as reason:
        return _NO_ACCURACY, [Finding("no-accuracy", f"There is no accuracy, since {reason}.")]
    if match is None:
        return _NO_ACCURACY, []
    match = replace(match, wanted=match.wanted[samples])
    if np.isnan(match.wanted).all():
        return _NO_ACCURACY, [
            Finding("no-accuracy", "There is no accuracy, since no sample has the same label at all of its steps.")
        ]
    return _counted(match), [*match.findings, *_about_the_order(match)]


def _matched(outputs: Sequence[Answers], labels: Array) -> _Match | None:
    """None if the model is no classifier, or the labels are no classes."""
    named = (each for each in outputs if each.port.class_names)
    answers = next((each for each in named if each.is_label or each.size == len(each.port.class_names)), None)
    try:
        numbers = _numbers(labels)
    except ValueError:
        names = list(map(_name, labels))
        return _by_own_names(answers, names) if answers else _in_sorted_order(outputs, names, sorted(set(names) - {""}))
    # The model's own names may be numbers, such as "10" and "20".
    if answers and (own := {float(name): name for name in answers.port.class_names if _NUMBER.fullmatch(name)}):
        return _by_own_names(answers, [own.get(number, _name(number)) for number in numbers])
    given = numbers[~np.isnan(numbers)]
    if (given % 1).any():  # the targets of a regression
        return None
    for each in outputs:
        if _can_hold(each, given):
            return _Match(each, numbers, "numbers", dict(enumerate(each.port.class_names)))
    with suppress(_NoMatch):  # numbers such as 1, 2 and 3 for three scores can only be names
        return _in_sorted_order(outputs, list(map(_name, numbers)), list(map(_name, np.unique(given))))
    return None


def _numbers(labels: Array) -> Array:
    """From numbers, numbers as text, or one-hot rows. Raises ValueError if a label is a name."""
    if labels.dtype == object:
        return np.array([float(_name(label) or "nan") for label in labels])
    rows = labels.reshape(len(labels), -1).astype(np.float64)
    return rows[:, 0] if rows.shape[1] == 1 else np.where(np.isnan(rows).any(axis=1), np.nan, rows.argmax(axis=1))


def _name(label: str | float) -> str:
    """One folder may have files with names and files with numbers."""
    return label if isinstance(label, str) else "" if np.isnan(label) else f"{label:.15g}"


def _can_hold(answers: Answers, numbers: Array) -> bool:
    if is_scores(answers.port):
        highest = numbers.max(initial=0)
        return bool(highest < answers.size and (highest > 1 or answers.size <= MOST_SCORES_FOR_TWO_LABELS))
    return answers.is_label or (answers.is_probability and bool(np.isin(numbers, (0, 1)).all()))


def _by_own_names(answers: Answers, names: list[str]) -> _Match:
    """A label that is not spelled as any of the model's names may be another spelling of one."""
    own = answers.port.class_names
    numbers = {_folded(name): number for number, name in enumerate(own)} | {n: i for i, n in enumerate(own)}
    wanted = np.array([numbers.get(name, numbers.get(_folded(name), np.nan)) for name in names], np.float64)
    findings = []
    if unknown := sorted({name for name, number in zip(names, wanted, strict=True) if name and np.isnan(number)}):
        cause = (
            f"the model's classes are {some_of(own)}, and the data has {some_of(unknown)}. Give those the model's names"
        )
        if np.isnan(wanted).all():
            raise _NoMatch(cause)
        findings.append(Finding("labels-left-out", f"The accuracy leaves some labels out, since {cause}."))
    return _Match(answers, wanted, "model", dict(enumerate(own)), findings)


def _folded(name: str) -> str:
    """In one case, and with accents joined to their letters: macOS keeps them apart in the names of folders."""
    return unicodedata.normalize("NFC", name).casefold()


def _in_sorted_order(outputs: Sequence[Answers], names: list[str], distinct: list[str]) -> _Match | None:
    """`distinct` has each name once and is sorted, as scikit-learn, Keras and torchvision number their classes."""
    if not distinct or not (candidates := list(_classifying(outputs, len(distinct)))):
        return None
    for answers, numbers in candidates:
        if len(numbers) == len(distinct):
            by_name = dict(zip(distinct, numbers, strict=True))
            wanted = np.array([by_name.get(name, np.nan) for name in names], np.float64)
            return _Match(answers, wanted, "sorted", dict(zip(numbers, distinct, strict=True)))
    answers, numbers = candidates[0]
    raise _NoMatch(
        f"output {quoted(answers.port.name)} has {len(numbers):,} classes with no names, and the labels name "
        f"{len(distinct):,}: {some_of(distinct)}. Give samples of every class and no other, or label them by number"
    )


def _classifying(outputs: Sequence[Answers], expected: int) -> Iterator[tuple[Answers, Sequence[int]]]:
    """The outputs that give a class, each with the numbers of all the classes that it has."""
    for each in outputs:
        if is_scores(each.port):
            yield each, range(each.size)
        elif each.is_probability:
            yield each, range(2)
        elif each.is_label:
            yield each, _classes_of_a_label(each, outputs, expected)


def _classes_of_a_label(label: Answers, outputs: Sequence[Answers], expected: int) -> Sequence[int]:
    """ONNX does not list an integer output's values. They may be indices, or codes such as 10, 20 and 30."""
    seen = np.unique(label.float_classes).tolist()
    for scores in outputs:
        is_index = is_scores(scores.port) and set(seen) <= set(range(scores.size))
        # A label may come from votes, as an SVM's does, so it is not always that of the highest score.
        if is_index and (label.float_classes == scores.float_classes).mean() > 0.5:
            return range(scores.size)
    return range(expected) if set(seen) <= set(range(expected)) else seen


def _counted(match: _Match) -> dict[str, Any]:
    ours, exact = _pairs(match, match.answers.our_classes), _pairs(match, match.answers.float_classes)
    samples = Counter(wanted for wanted, _ in ours.elements())
    names = {number: str(number) for pair in ours for number in pair} | dict(match.names)
    return {
        "accuracy": _share_right(ours),
        "float_accuracy": _share_right(exact),
        "labelled_samples": ours.total(),
        "class_order": match.order,
        "classes": [
            {"number": number, "name": name, "samples": samples[number], "correct": ours[number, number]}
            for number, name in sorted(names.items())
        ],
        "confusions": [
            {"label": names[wanted], "taken_for": names[got], "samples": count}
            for (wanted, got), count in ours.most_common()
            if wanted != got
        ],
    }


def _pairs(match: _Match, answers: Array) -> Counter[tuple[int, int]]:
    """How often each class got each answer."""
    has_label = ~np.isnan(match.wanted)
    return Counter(sorted(zip(map(int, match.wanted[has_label]), answers[has_label].tolist(), strict=True)))


def _share_right(pairs: Counter[tuple[int, int]]) -> float:
    return sum(count for (wanted, got), count in pairs.items() if wanted == got) / pairs.total()


def _about_the_order(match: _Match) -> Iterator[Finding]:
    """If each name mostly gets an answer of its own, but not the sorted one, the model was trained in another order."""
    usual: dict[int, int] = {}
    for (wanted, got), _ in _pairs(match, match.answers.float_classes).most_common():
        usual.setdefault(wanted, got)
    if match.order == "sorted" and set(usual.values()) == set(match.names) and any(a != b for a, b in usual.items()):
        order = [match.names[number] for number in sorted(usual, key=usual.__getitem__)]
        yield Finding(
            "label-order",
            f"The labels were numbered in sorted order, but the float model answers as if its order were "
            f"{some_of(order)}. If it is, label the samples with the model's numbers.",
        )
