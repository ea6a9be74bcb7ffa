"""Prints cycles, RAM, flash and SQNR of some models, beside CMSIS-NN's figures and MLPerf Tiny's records.

    bench.py FOLDER ... [--on WHERE ...] [--against int8|16x8] [-- EDGEGEN_OPTION ...]

A folder holds model.onnx or model.tflite, and perhaps calibration.npz and test.npz; or it holds such folders.
Each part or core gets a Markdown table.
"""

import argparse
import csv
import json
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from edgegen.errors import printable
from edgegen.runners import RV32
from edgegen.runners.emulator import CORES
from edgegen.targets.flashes import PARTS

DEFAULT_PLACES = [*PARTS, "cortex-m55", "cortex-m0", "cortex-m4"]
Figures = dict[str, float | None]


class Failed(Exception):
    """edgegen refused a model, or one of its checks failed."""


def model_files(folder: Path, stem: str) -> list[Path]:
    return sorted(path for suffix in ("onnx", "tflite") for path in folder.glob(f"{stem}.{suffix}"))


@cache
def edgegen(*arguments: str | Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "edgegen", *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Failed(done.stderr.strip())
    return json.loads(done.stdout)


def measured(folder: Path, place: str, options: Sequence[str]) -> Figures:
    def given(flag: str, file: str) -> list[str | Path]:
        return [flag, folder / file] if (folder / file).exists() else []

    job = [model_files(folder, "model")[0], *given("--calibration", "calibration.npz"), *options]
    profile = edgegen("profile", *job, "--on", place)
    return {
        "cycles": profile["cycles"],
        "instructions": profile["instructions"],
        "stalls": profile["stalls"],
        "ram": profile["arena_bytes"] + profile["state_bytes"],
        "flash": profile["code_bytes"] + profile["constant_bytes"],
        "code": profile["code_bytes"],
        "stack": profile["stack_bytes"],
        "sqnr": edgegen("verify", *job, *given("--data", "test.npz"), "--on", "reference")["sqnr_db"],
    }


def rows_of(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def cmsis_nn(place: str, scheme: str) -> dict[str, Figures]:
    return {
        row["model"]: {
            "cycles": int(row["cycles"]),
            "ram": int(row["arena_bytes"]),
            "flash": int(row["code_bytes"]) + int(row["constant_bytes"]),
            "sqnr": float(row["sqnr_db"]),
        }
        for row in rows_of("cmsis_nn.csv")
        if (row["core"], row["scheme"]) == (place, scheme)
    }


def records(place: str) -> dict[str, int]:
    return {row["model"]: int(row["cycles"]) for row in rows_of("mlperf_tiny.csv") if row["part"] == place}


def cell(value: float | None, spec: str = ",") -> str:
    return "" if value is None else format(value, spec)


def print_row(row: Sequence[str]) -> None:
    print("| " + " | ".join(printable(each).replace("|", r"\|") for each in row) + " |", flush=True)


def print_failure(name: str, failure: Failed, columns: int) -> None:
    print_row([name, "failed", *[""] * (columns - 2)])
    print(f"{printable(name)}: {failure}", file=sys.stderr)


def print_table(models: Sequence[Path], place: str, scheme: str, options: Sequence[str]) -> bool:
    """Gives whether every model could be measured."""
    peers, peer, best = cmsis_nn(place, scheme), f"CMSIS-NN {scheme}", records(place)
    memory = "with the stalls of a model of its flash" if place in PARTS else "at zero wait states"
    print(f"\n{' '.join([place, *options])}; gcc -O2; cycles are estimates {memory}\n")
    headings = ["Model", "Cycles", peer, "Speed-up"]
    headings += ["MLPerf Tiny record"] if best else []
    headings += ["Stalls"] if place in PARTS else []
    headings += ["Arena B", peer, "Flash B", peer, "SQNR dB", peer, "Code B", "Stack B"]
    print_row(headings)
    print_row(["---", *["---:"] * len(headings[1:])])
    speedups, all_measured = [], True
    for folder in models:
        name = folder.resolve().name
        try:
            ours, theirs = measured(folder, place, options), peers.get(name, {})
        except Failed as failure:
            print_failure(name, failure, len(headings))
            all_measured = False
            continue
        row = [name, cell(ours["cycles"]), cell(theirs.get("cycles")), ""]
        if theirs:
            speedups.append(theirs["cycles"] / ours["cycles"])
            row[-1] = f"{speedups[-1]:.2f}x"
        row += [cell(best.get(name))] if best else []
        row += [cell(ours["stalls"])] if place in PARTS else []
        for key, spec in [("ram", ","), ("flash", ","), ("sqnr", ".1f")]:
            row += [cell(ours[key], spec), cell(theirs.get(key), spec)]
        print_row([*row, cell(ours["code"]), cell(ours["stack"])])
    if len(speedups) > 1:
        print_row(["Geometric mean", "", "", f"{geometric_mean(speedups):.2f}x", *[""] * len(headings[4:])])
    return all_measured


def print_rv32_table(models: Sequence[Path], options: Sequence[str]) -> bool:
    """Gives whether every model could be measured."""
    peers = {(row["model"], row["library"]): int(row["instructions"]) for row in rows_of("rv32.csv")}
    libraries = list(dict.fromkeys(library for _, library in peers))
    print(f"\n{' '.join([RV32, *options])}; gcc -O2; the libraries' figures are instructions\n")
    headings = ["Model", "Cycles", "Instructions", *libraries, "Arena B", "Flash B", "Code B", "Stack B", "SQNR dB"]
    print_row(headings)
    print_row(["---", *["---:"] * len(headings[1:])])
    all_measured = True
    for folder in models:
        name = folder.resolve().name
        try:
            ours = measured(folder, RV32, options)
        except Failed as failure:
            print_failure(name, failure, len(headings))
            all_measured = False
            continue
        counts = [ours["cycles"], ours["instructions"], *(peers.get((name, library)) for library in libraries)]
        sizes = [ours[key] for key in ("ram", "flash", "code", "stack")]
        print_row([name, *map(cell, [*counts, *sizes]), cell(ours["sqnr"], ".1f")])
    return all_measured


def main(words: list[str]) -> int:
    split = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--on", choices=[*PARTS, *CORES, RV32], action="append", help="repeatable; by default most of them"
    )
    parser.add_argument("--against", choices=["int8", "16x8"], default="int8", help="CMSIS-NN's number scheme")
    arguments, options = parser.parse_args(words[:split]), words[split + 1 :]
    models = [path.parent for folder in arguments.folders for path in model_files(folder, "**/model")]
    if not models:
        parser.error("there is no model.onnx or model.tflite in these folders")
    complete = [
        print_rv32_table(models, options) if place == RV32 else print_table(models, place, arguments.against, options)
        for place in arguments.on or DEFAULT_PLACES
    ]
    return 0 if all(complete) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
