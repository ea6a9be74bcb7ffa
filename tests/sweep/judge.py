"""Compiles each folder that convert.py wrote, and compares it with LiteRT and Keras: `judge.py FOLDER ...`.

A float file is right if the integer model is close to both. A quantized one is right if it is close to LiteRT, or no
further from Keras than LiteRT is. The exit status is 1 if any is wrong, or is refused with no remedy that works.
"""

import re
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import edgegen
from edgegen.quantize.accuracy import sqnr_db

CLOSE_DB, CHANCE_DB = 30, 3
NOISY_DB = 15  # of a quantized file against Keras, where LiteRT cannot run it
GOOD = ("right", "refused with a remedy that works", "not converted")


def litert_outputs(path, samples):
    """Inputs and outputs are float in every mode."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    interpreter.allocate_tensors()
    rows = []
    for x in samples:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x[None])
        interpreter.invoke()
        rows.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0])
        interpreter.reset_all_variables()
    return np.stack(rows)


def unless_litert_fails(path, samples):
    """It cannot run Flex operators, and some files crash it."""
    with ProcessPoolExecutor(1) as pool:
        run = pool.submit(litert_outputs, path, samples)
        return None if run.exception() else run.result()


def compiled(folder, **options):
    """An int8 or 16x8 file is first tried as users build it, with no calibration."""
    if re.search("int8|16x8", folder.name):
        network = edgegen.compile(folder / "model.tflite", **options)
        if not any("--calibration" in warning for warning in network.summary["warnings"]):
            return network
    return edgegen.compile(folder / "model.tflite", calibration=folder / "calibration.npz", **options)


def verdict(folder):
    if not (folder / "model.tflite").exists():
        return "not converted", ""
    try:
        network = compiled(folder)
    except edgegen.EdgegenError as refusal:
        if cut := re.findall(r"--output '([^']*)'", str(refusal)):
            compiled(folder, output=cut)
        return "refused with a remedy that works" if cut else "refused", " ".join(str(refusal).split())
    samples, keras = (np.load(folder / f"{name}.npz")["arr_0"] for name in ("test", "keras"))
    ours = np.concatenate([next(iter(network.run(x[None]).values())) for x in samples]).reshape(keras.shape)
    theirs, to_keras = unless_litert_fails(folder / "model.tflite", samples), sqnr_db(keras, ours)
    figures, is_float = f"{to_keras:.1f} dB to Keras", "float" in folder.name
    if theirs is None:
        is_right = to_keras >= (CLOSE_DB if is_float else NOISY_DB)
    else:
        to_litert, noise = sqnr_db(theirs, ours), sqnr_db(keras, theirs)
        figures += f", {to_litert:.1f} dB to LiteRT, which has {noise:.1f} dB to Keras"
        is_right = to_litert >= CLOSE_DB or (not is_float and to_keras >= noise - CHANCE_DB)
    summary = network.summary
    figures += f"; {len(summary['layers'])} layers, {summary['weight_bytes']:,} B"
    return "right" if is_right else "wrong", " ".join([figures, *summary["warnings"]])


def main(folders):
    warnings.simplefilter("ignore")
    counts = Counter()
    for folder in folders:
        kind, details = verdict(folder)
        counts[kind] += 1
        print(f"{folder.name}: {kind}. {details}", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    return int(any(kind not in GOOD for kind in counts))


if __name__ == "__main__":
    sys.exit(main(map(Path, sys.argv[1:])))
