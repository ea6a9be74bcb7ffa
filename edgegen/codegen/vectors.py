"""A test in C with real samples, which needs no Python."""

import hashlib
from collections.abc import Sequence

from edgegen.codegen.constants import integer_list
from edgegen.codegen.files import Program, shared_values
from edgegen.errors import EdgegenError
from edgegen.graph import Array
from edgegen.graph.interpreter import run_model
from edgegen.quantize.reference import saturate, stored_inputs
from edgegen.resources import render

MAX_VALUES = 1 << 23


def vectors_text(program: Program, name: str, samples: Sequence[Array]) -> str:
    """NAME_test.c, for real inputs. Its hash covers them too."""
    model, count = program.model, len(samples[0])
    sample_values = sum(tensor.size for _, tensor in [*model.input_tensors, *model.output_tensors])
    if count > (most := max(1, MAX_VALUES // sample_values)):
        raise EdgegenError(f"--test-vectors has {count:,} samples, too many for a C file. Give at most {most:,}.")
    inputs = stored_inputs(model, samples)
    digest = hashlib.sha256(b"".join([program.digest.encode(), *(x.astype("<i4").tobytes() for x in inputs)]))
    values = shared_values(program, name, digest.hexdigest()[: len(program.digest)])
    tables = [[integer_list(sample) for sample in array] for array in [*inputs, *run_model(model, inputs, saturate)]]
    ports = list(zip([*values["inputs"], *values["outputs"]], tables, strict=True))
    return render("vectors.c", count=count, ports=ports, **values) + "\n"
