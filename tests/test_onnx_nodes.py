"""ONNX's own node tests, for every supported operator: each matches, or is refused by name."""

from collections import Counter

import numpy as np
import pytest
from support.checks import assert_bit_exact, compiled, findings, inputs_of, layer_types
from support.onnx_cases import node_cases

from edgegen.errors import EdgegenError
from edgegen.frontend import UnsupportedModel
from edgegen.frontend.registry import OPERATORS
from edgegen.quantize import run_reference
from edgegen.quantize.accuracy import sqnr_db

MIN_DB = 40
FROZEN = {
    "all but the first input": lambda index, value: index > 0,
    "only the integer inputs": lambda index, value: index > 0 and value.dtype.kind != "f",
}
# An output here mixes scores with their -inf mask, so its finite values are coarse: above this, but not MIN_DB.
MASKED_OUTPUT_DB = 30


def matches(case, compilation):
    model = compilation.program.model
    inputs, expected = inputs_of(compilation), case.expected
    if any(port.dtype == np.float64 for port in model.inputs):
        # The C takes float32. Rounding to that can carry a value across a tree's threshold, in onnxruntime too.
        exact, no_oracle = compilation.real.outputs(inputs)
        expected = expected if no_oracle else [each[0] for each in exact]
    for port, wanted, (got,) in zip(model.outputs, expected, run_reference(model, inputs), strict=True):
        assert got.shape == wanted.shape, case.name
        floor = MASKED_OUTPUT_DB if port.dtype.kind == "f" and np.isneginf(wanted).any() else MIN_DB
        if not (sqnr_db(wanted, got) >= floor if port.dtype.kind == "f" else (wanted == got).all()):
            return False
    return True


def outcome(case, compiled_in_c):
    try:
        compilation = compiled(case.model, case.inputs, target="portable")
    except UnsupportedModel as refusal:
        assert {problem.op_type for problem in refusal.problems} <= case.op_types, case.name
        return "refused"
    except EdgegenError as refusal:
        ports = [*case.model.graph.input, *case.model.graph.output]
        assert "opset" in str(refusal) or any(f"'{port.name}'" in str(refusal) for port in ports), case.name
        return "refused"
    if not matches(case, compilation):
        # Sixteen bits cannot hold it, as with 3 beside 10,003 in one input, and the build must say so.
        found = findings(compilation)
        return "warned" if "enters mainly at" in found.get("inaccurate", "") or "not-finite" in found else "wrong"
    if (layers := frozenset(layer_types(compilation))) not in compiled_in_c:
        compiled_in_c.add(layers)
        assert_bit_exact(compilation)
    return "matched"


@pytest.fixture(scope="module")
def compiled_in_c():
    """The C is run for the first case with each set of layers."""
    return set()


def test_with_frozen_weights(compiled_in_c):
    outcomes = {
        case.name: (case, outcome(case, compiled_in_c)) for case in node_cases(FROZEN["all but the first input"])
    }
    assert [name for name, (_, result) in outcomes.items() if result == "wrong"] == []
    floats = Counter(result for case, result in outcomes.values() if case.is_float)
    print(floats, Counter(result for _, result in outcomes.values()), len(compiled_in_c))
    assert floats["matched"] >= 0.95 * floats.total()
    tested = {op_type for case, _ in outcomes.values() for op_type in case.op_types}
    assert len(tested) >= 0.9 * sum(not domain for domain, _ in OPERATORS)


def test_with_several_variable_inputs(compiled_in_c):
    cases = [case for case in node_cases(FROZEN["only the integer inputs"]) if len(case.inputs) > 1]
    outcomes = {case.name: outcome(case, compiled_in_c) for case in cases}
    assert [name for name, result in outcomes.items() if result == "wrong"] == []
    assert Counter(outcomes.values())["matched"] > len(cases) / 2
