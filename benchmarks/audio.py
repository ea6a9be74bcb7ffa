"""Prints cycles, flash and SQNR of a real FFT and of one frame of MFCC, beside CMSIS-DSP's figures.

audio.py [--on CORE ...] [--points N ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
from bench import cell, edgegen, print_row, rows_of

LEVELS_DBFS = {"loud": -15, "quiet": -50}
FFT = """
<ir_version: 8, opset_import: ["": 17]>
rfft (float[1, {points}, 1] audio) => (float[1, {bins}, 2] y) {{ y = DFT<axis = 1, onesided = 1>(audio) }}
"""
IDENTITY = """
<ir_version: 8, opset_import: ["": 17]>
mfcc (float[1, 1, 10] features) => (float[1, 1, 10] y) { y = Identity(features) }
"""
MFCC = """
like = "tensorflow"
rate = 16000
samples = {points}
frame = {points}
hop = {points}
fft = {points}
mels = 40
low_hz = 20
high_hz = 4000
log = "ln"
log_offset = 1e-6
mfcc = 10
"""


def noise(random: np.random.Generator, dbfs: float, points: int) -> np.ndarray:
    """Frames of 16-bit PCM."""
    return np.rint(random.normal(0, 32768 * 10 ** (dbfs / 20), (8, points))).clip(-32768, 32767) / 32768


def written_job(folder: Path, function: str, points: int) -> list[str | Path]:
    random, job = np.random.default_rng(0), [folder / "model.onnx", "--calibration", folder / "calibration.npy"]
    np.save(folder / "calibration.npy", np.concatenate([noise(random, dbfs, points) for dbfs in LEVELS_DBFS.values()]))
    for level, dbfs in LEVELS_DBFS.items():
        np.save(folder / f"{level}.npy", noise(random, dbfs, points))
    if function == "rfft":
        onnx.save(onnx.parser.parse_model(FFT.format(points=points, bins=points // 2 + 1)), folder / "model.onnx")
        return [*job, "--input-range", "-1:1", "--accuracy", "85"]  # which takes an int32 output
    onnx.save(onnx.parser.parse_model(IDENTITY), folder / "model.onnx")
    (folder / "features.toml").write_text(MFCC.format(points=points), encoding="utf-8")
    return [*job, "--features", folder / "features.toml"]


def print_rows(folder: Path, function: str, points: int, cores: list[str]) -> None:
    job, peers = written_job(folder, function, points), {}
    for row in rows_of("cmsis_dsp.csv"):
        peers[row["function"], int(row["points"]), row["core"]] = row
    levels = [edgegen("verify", *job, "--data", folder / f"{each}.npy", "--on", "reference") for each in LEVELS_DBFS]
    for core in cores:
        ours = edgegen("profile", *job, "--on", core)
        theirs = [peers.get((f"{function}_{scheme}", points, core)) for scheme in ("q15", "q31")]
        print_row(
            [
                f"{function} {points}",
                core,
                cell(ours["cycles"]),
                *(cell(peer and int(peer["cycles"])) for peer in theirs),
                cell(ours["code_bytes"] + ours["constant_bytes"]),
                *(cell(peer and int(peer["flash_bytes"])) for peer in theirs),
                " / ".join(f"{level['sqnr_db']:.0f}" for level in levels),
                *(f"{float(p['loud_db']):.0f} / {float(p['quiet_db']):.0f}" if p else "" for p in theirs),
            ]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--on", nargs="+", default=["cortex-m4", "cortex-m0", "cortex-m55"], metavar="CORE")
    parser.add_argument("--points", nargs="+", type=int, default=[400, 512, 1024], metavar="N")
    arguments = parser.parse_args()
    figures = [word for figure in ("Cycles", "Flash B", "SQNR dB, loud / quiet") for word in (figure, "q15", "q31")]
    print_row(["Function", "Core", *figures])
    print_row(["---", "---", *["---:"] * len(figures)])
    for function in ("rfft", "mfcc"):
        for points in arguments.points:
            with tempfile.TemporaryDirectory() as folder:
                print_rows(Path(folder), function, points, arguments.on)


if __name__ == "__main__":
    main()
