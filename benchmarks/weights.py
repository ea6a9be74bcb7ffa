"""Prints SQNR against the bytes of the constants, for int16, int8 and narrower weights, beside CMSIS-NN's int8.

    weights.py FOLDER ... [--shares SHARE ...]

A folder is as for bench.py. Each share of the bytes that `--weights int8` takes is given as a `--weight-budget`.
"""

import argparse
import sys
from pathlib import Path

from bench import Failed, edgegen, model_files, print_row, rows_of


def figures(folder: Path, *options: str) -> tuple[int, str]:
    """The bytes, and a cell of the table."""
    files = {"--calibration": folder / "calibration.npz", "--data": folder / "test.npz"}
    data = [word for flag, path in files.items() if path.exists() for word in (flag, path)]
    try:
        result = edgegen(
            "verify", model_files(folder, "model")[0], *data, *options, "--on", "reference", "--min-sqnr", "0"
        )
    except Failed as failure:
        print(f"{folder.name}: {failure}", file=sys.stderr)
        return 0, "failed"
    return result["weight_bytes"], cell(result["weight_bytes"], result["sqnr_db"])


def cell(size: int, sqnr_db: float | None) -> str:
    return f"{size:,} B" if sqnr_db is None else f"{sqnr_db:.1f} dB in {size:,} B"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--shares", nargs="+", type=float, default=[1, 0.8, 0.6], metavar="SHARE")
    arguments = parser.parse_args()
    peers = {
        row["model"]: cell(int(row["constant_bytes"]), float(row["sqnr_db"]))
        for row in rows_of("cmsis_nn.csv")
        if (row["core"], row["scheme"]) == ("cortex-m4", "int8")
    }
    budgets = [f"A budget of {share:.0%} of that" for share in arguments.shares]
    print_row(headings := ["Model", "CMSIS-NN's int8", "Default", "`--weights int8`", *budgets])
    print_row(["---", *["---:"] * len(headings[1:])])
    for folder in (path.parent for each in arguments.folders for path in model_files(each, "**/model")):
        name, (size, with_int8) = folder.resolve().name, figures(folder, "--weights", "int8")
        narrow = [figures(folder, "--weight-budget", str(int(share * size)))[1] for share in arguments.shares]
        print_row([name, peers.get(name, ""), figures(folder)[1], with_int8, *narrow])


if __name__ == "__main__":
    main()
