"""Prints cycles, RAM, flash and SQNR of some models as a Markdown table, beside the recorded CMSIS-NN figures.

    bench.py FOLDER ... [--on CORE] [--against int8|16x8] [-- EDGEGEN_OPTION ...]

A folder holds model.onnx, and perhaps calibration.npz and test.npz; or it holds such folders.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from edgegen.errors import printable
from edgegen.runners.emulator import CORES

RECORDED = Path(__file__).with_name("cmsis_nn.csv")
Figures = dict[str, float | None]


class Failed(Exception):
    """edgegen refused a model, or one of its checks failed."""


def edgegen(*arguments: str | Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "edgegen", *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Failed(done.stderr.strip())
    return json.loads(done.stdout)


def measured(folder: Path, core: str, options: list[str]) -> Figures:
    def given(flag: str, file: str) -> list[str | Path]:
        return [flag, folder / file] if (folder / file).exists() else []

    job = [folder / "model.onnx", *given("--calibration", "calibration.npz"), *options]
    profile = edgegen("profile", *job, "--on", core)
    return {
        "cycles": profile["cycles"],
        "ram": profile["arena_bytes"] + profile["state_bytes"],
        "flash": profile["code_bytes"] + profile["constant_bytes"],
        "sqnr": edgegen("verify", *job, *given("--data", "test.npz"), "--on", "reference")["sqnr_db"],
    }


def recorded(core: str, scheme: str) -> dict[str, Figures]:
    with RECORDED.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if (row["core"], row["scheme"]) == (core, scheme)]
    return {
        row["model"]: {
            "cycles": int(row["cycles"]),
            "ram": int(row["arena_bytes"]),
            "flash": int(row["code_bytes"]) + int(row["constant_bytes"]),
            "sqnr": float(row["sqnr_db"]),
        }
        for row in rows
    }


def cells(ours: Figures, theirs: Figures) -> list[str]:
    def pair(key: str, spec: str) -> list[str]:
        return ["" if figures.get(key) is None else format(figures[key], spec) for figures in (ours, theirs)]

    speedup = f"{theirs['cycles'] / ours['cycles']:.2f}x" if theirs else ""
    return [*pair("cycles", ","), speedup, *pair("ram", ","), *pair("flash", ","), *pair("sqnr", ".1f")]


def print_row(row: list[str]) -> None:
    print("| " + " | ".join(printable(cell).replace("|", r"\|") for cell in row) + " |", flush=True)


def main(words: list[str]) -> int:
    split = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--on", choices=CORES, default="cortex-m4")
    parser.add_argument("--against", choices=["int8", "16x8"], default="int8", help="CMSIS-NN's number scheme")
    arguments, options = parser.parse_args(words[:split]), words[split + 1 :]
    models = [path.parent for folder in arguments.folders for path in sorted(folder.glob("**/model.onnx"))]
    if not models:
        parser.error("there is no model.onnx in these folders")

    peers, peer, failures = recorded(arguments.on, arguments.against), f"CMSIS-NN {arguments.against}", 0
    print(f"{' '.join([arguments.on, *options])}; gcc -O2; cycles are estimates at zero wait states\n")
    headings = ["Model", "Cycles", peer, "Speed-up", "Arena B", peer, "Flash B", peer, "SQNR dB", peer]
    print_row(headings)
    print_row(["---", *["---:"] * len(headings[1:])])
    for folder in models:
        name = folder.resolve().name
        try:
            print_row([name, *cells(measured(folder, arguments.on, options), peers.get(name, {}))])
        except Failed as failure:
            print_row([name, "failed", *[""] * len(headings[2:])])
            print(f"{printable(name)}: {failure}", file=sys.stderr)
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
