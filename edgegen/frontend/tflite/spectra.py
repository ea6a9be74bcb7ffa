"""Fourier transforms, complex numbers, and TensorFlow's two operators for audio."""

import numpy as np

from edgegen.frontend.builder import check_size
from edgegen.frontend.tflite.conversion import Op, converts, joined, parts
from edgegen.frontend.tflite.inference import Tracer
from edgegen.frontend.writer import Operand
from edgegen.graph import Array

LEAST_BAND = 1e-12  # of which Mfcc takes the logarithm


@converts("RFFT2D", limits="a constant length", takes_complex=True)
def real_fft(w: Tracer, op: Op) -> str:
    """The last two axes are cut or padded to the length. A 1-D transform has one row."""
    rows, columns = op.constant(1, "length").tolist()
    x = w("Unsqueeze", w("Slice", op[0], [0, 0], [rows, columns], [-2, -1]), [-1])
    x = w("DFT", x, np.array(columns), np.array(-2), onesided=1)
    return x if rows == 1 else w("DFT", x, np.array(rows), np.array(-3))


@converts("COMPLEX_ABS", takes_complex=True)
def magnitude(w: Tracer, op: Op) -> str:
    return w("Sqrt", _power(w, op[0]))


def _power(w: Tracer, x: Operand) -> str:
    return w("ReduceSumSquare", x, [-1], keepdims=0)


@converts("REAL", "IMAG", takes_complex=True)
def part(w: Tracer, op: Op) -> str:
    return parts(w, op[0])[op.file.kind == "IMAG"]


@converts("FlexComplex", takes_complex=True)
def from_parts(w: Tracer, op: Op) -> str:
    return joined(w, op[0], op[1])


@converts("AudioSpectrogram")
def spectrogram(w: Tracer, op: Op) -> str:
    """From [samples, channels] to [channels, frames, bins]. The Hann window is padded to a power of two."""
    span, stride = op.option("window_size"), op.option("stride")
    length = 1 << (span - 1).bit_length()
    check_size(w.stem, (length,))
    window = np.pad(0.5 - 0.5 * np.cos(2 * np.pi * np.arange(span) / span), (0, length - span))
    x = w("Pad", w("Transpose", op[0], perm=[1, 0]), [0, 0, 0, length - span])
    power = _power(w, w("STFT", w("Unsqueeze", x, [-1]), np.array(stride), window.astype(np.float32)))
    return power if op.option("magnitude_squared") else w("Sqrt", power)


@converts("Mfcc", limits="a constant sample rate")
def mfcc(w: Tracer, op: Op) -> str:
    """It takes its input for a power, and adds up magnitudes. Its DCT does not scale the first coefficient apart."""
    bands, count = op.option("filterbank_channel_count"), op.option("dct_coefficient_count")
    check_size(w.stem, (bands, max(count, op.shape(0)[-1])))
    lowest, highest = (int(op.option(f"{end}_frequency_limit")) for end in ("lower", "upper"))
    filters = _mel_filters(op.shape(0)[-1], op.constant(1, "sample rate").item(), bands, lowest, highest)
    dct = (2 / bands) ** 0.5 * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(count)))
    mels = w("MatMul", w("Sqrt", op[0]), filters.astype(np.float32))
    return w("MatMul", w("Log", w("Max", mels, LEAST_BAND)), dct.astype(np.float32))


def _mel_filters(bins: int, rate: int, bands: int, lowest: int, highest: int) -> Array:
    """[bins, bands] of triangles on the mel scale. The bin nearest to `lowest` is left out, and all below it."""

    def mel(hertz: Array | int) -> Array:
        return np.asarray(1127 * np.log1p(hertz / 700))

    numbers, hertz_a_bin = np.arange(bins), rate / 2 / (bins - 1)
    positions = (mel(numbers * hertz_a_bin) - mel(lowest)) / (mel(highest) - mel(lowest)) * (bands + 1)
    triangles = np.maximum(1 - np.abs(positions[:, None] - np.arange(1, bands + 1)), 0)
    is_used = (numbers >= int(1.5 + lowest / hertz_a_bin)) & (numbers <= int(highest / hertz_a_bin))
    return np.asarray(triangles * is_used[:, None])
