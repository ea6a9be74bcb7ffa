"""Tells whether int8 weights would be the faster on a part, by building the model with them and counting that too."""

from collections import Counter
from collections.abc import Callable

from edgegen.analysis.text import Result
from edgegen.errors import EdgegenError

WORTH_SAYING = 0.03  # of a run's cycles


def int8_hint(profile: Result, profile_with_int8: Callable[[], Result]) -> str | None:
    """Half the bytes can save half the stalls on weights at the most, so a run with few of those is not tried again."""
    if not profile["flash_model"]:
        return None
    enough = WORTH_SAYING * profile["cycles"]
    if (
        sum(layer["data_stalls"] for layer in profile["layers"] if layer["weight_type"] in ("int16", "int32")) / 2
        <= enough
    ):
        return None
    try:
        narrow = profile_with_int8()
    except EdgegenError:  # as when that build does not fit --ram
        return None
    # The two builds may differ in their layers, but each layer with weights comes from the same ONNX nodes.
    before, after = (_cycles_by_origin(each) for each in (profile, narrow))
    gains = {origin: cycles - after[origin] for origin, cycles in before.items() if cycles > after.get(origin, cycles)}
    if sum(gains.values()) <= enough:
        return None
    layers = [str(layer["index"]) for layer in profile["layers"] if layer["weight_type"] and _origin(layer) in gains]
    change = narrow["cycles"] / profile["cycles"] - 1
    where = f"{'layers' if len(layers) > 1 else 'layer'} {', '.join(layers)}"
    return (
        f"int8 weights would be faster on {profile['on']} in {where}. "
        f"With --weights int8 a run takes {narrow['cycles']:,} cycles ({change:+.0%}){_sqnr(profile, narrow)}."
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
