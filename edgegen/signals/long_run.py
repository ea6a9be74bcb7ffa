"""Runs a stream on several clips joined into one signal, beside the ONNX model on that whole signal.

A single clip cannot show whether a model's results depend on the clip's length. Dividing by the length does, and so
does adding a position. Such a model has no meaning on an endless signal.
"""

from dataclasses import replace

from edgegen.data import Samples
from edgegen.errors import EdgegenError, quoted
from edgegen.quantize import Quantized, run_reference
from edgegen.quantize.accuracy import OutputAccuracy, output_accuracies
from edgegen.quantize.float_model import FloatModel
from edgegen.signals.hops import calibration_by_hops, expected_of_recording
from edgegen.signals.stream import stream

CLIPS = 6
# It is refused if the long signal's SQNR is below WRONG_DB, and WORSE_DB below that of single clips.
WRONG_DB, WORSE_DB = 30, 10


def accuracy_on_long_signal(whole: Quantized, real: FloatModel, samples: Samples) -> list[OutputAccuracy]:
    """Empty if the ONNX file takes clips of one length only."""
    # A hop of a whole clip gives the same bits as any other, in far fewer runs.
    whole, ports = whole.copy(), whole.model.inputs
    hops = min(port.time.length // port.time.hop for port in ports if port.time)
    whole.model.inputs = [replace(p, time=replace(p.time, hop=p.time.hop * hops)) if p.time else p for p in ports]
    model = stream(whole.copy()).quantized.model
    signal = [x[: model.settling_runs + CLIPS] for x in calibration_by_hops(model, samples).inputs]
    if not (expected := expected_of_recording(model, real, signal)):
        return []
    ours = expected.matching(model.outputs, run_reference(model, signal))
    accuracies, clips = output_accuracies(model, expected.outputs, ours), expected.wholes.arrays
    for index, long in enumerate(accuracies):
        if long.sqnr_db is not None and long.sqnr_db < WRONG_DB:
            on_clips = output_accuracies(model, real.outputs(clips)[0], run_reference(whole.model, clips))[index]
            if on_clips.sqnr_db is not None and on_clips.sqnr_db > long.sqnr_db + WORSE_DB:
                raise EdgegenError(
                    f"--stream cannot run this model, since {quoted(long.name)} depends on the clip's length. On "
                    f"{CLIPS} clips in a row it reaches {long.sqnr_db:.1f} dB, and on each alone "
                    f"{on_clips.sqnr_db:.1f} dB. Use --slide, which looks at a window."
                )
    return accuracies
