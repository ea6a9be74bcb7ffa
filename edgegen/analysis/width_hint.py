"""Tells whether narrower weights would be the faster on a part, by building the model with them and counting that."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from edgegen.analysis.text import Result
from edgegen.errors import EdgegenError

WORTH_SAYING = 0.03  # of a run's cycles
MOST_SAVED = 2 / 3  # of the stalls on int16 weights, about


def width_hint(profile: Result, profile_with: Callable[[str], Result]) -> str | None:
    """`profile_with` gets a value of `--weights`. A run that seldom waits for its weights is not tried again."""
    if not profile["flash_model"]:
        return None
    enough, others = WORTH_SAYING * profile["cycles"], {}
    stalls = sum(layer["data_stalls"] for layer in profile["layers"] if layer["weight_type"] in ("int16", "int32"))
    for weights in ("int8", "auto") if MOST_SAVED * stalls > enough else ():
        with suppress(EdgegenError):  # as when that build does not fit --ram
            others[weights] = profile_with(weights)
    if not others:
        return None
    weights, narrow = min(others.items(), key=lambda pair: pair[1]["cycles"])
    # The two builds may differ in their layers, but each layer with weights comes from the same ONNX nodes.
    before, after = (_cycles_by_origin(each) for each in (profile, narrow))
    gains = {origin: cycles - after[origin] for origin, cycles in before.items() if cycles > after.get(origin, cycles)}
    if sum(gains.values()) <= enough:
        return None
    layers = [str(layer["index"]) for layer in profile["layers"] if layer["weight_type"] and _origin(layer) in gains]
    change = narrow["cycles"] / profile["cycles"] - 1
    where = f"{'layers' if len(layers) > 1 else 'layer'} {', '.join(layers)}"
    return (
        f"Narrower weights would be faster on {profile['on']} in {where}. "
        f"With --weights {weights} a run takes {narrow['cycles']:,} cycles ({change:+.0%}){_sqnr(profile, narrow)}."
    )


def _origin(layer: Result) -> tuple[str, ...]:
    return tuple(layer["onnx_names"])


def _cycles_by_origin(profile: Result) -> Counter[tuple[str, ...]]:
    cycles: Counter[tuple[str, ...]] = Counter()
    for layer in profile["layers"]:
        if layer["weight_type"]:
            cycles[_origin(layer)] += layer["cycles"]
    return cycles


def _sqnr(profile: Result, narrow: Result) -> str:
    if profile["sqnr_db"] is None:
        return ""
    return f", and the SQNR is {narrow['sqnr_db']:.1f} dB in place of {profile['sqnr_db']:.1f}"
