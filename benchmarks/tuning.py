"""Shows what one of the search's constants does: builds some models at each of its values, and prints Markdown.

    tuning.py CONSTANT VALUE ... --models FOLDER ...

The constants are those of edgegen/search/tuning.py. A folder holds model.onnx or model.tflite, and perhaps
calibration.npz. Each cell has the build's SQNR, its cycles as a multiple of plain int16's, and its CPU time.
"""

import argparse
import ast
import time
import warnings
from pathlib import Path

from bench import model_files, print_row

import edgegen
from edgegen.search import tuning


def built(folder: Path) -> str:
    calibration, start = folder / "calibration.npz", time.process_time()
    network = edgegen.compile(
        model_files(folder, "model")[0], calibration=calibration if calibration.exists() else None, target="cortex-m4"
    )
    summary, seconds = network.summary, time.process_time() - start
    sqnr = "no figure" if summary["sqnr_db"] is None else f"{summary['sqnr_db']:.1f} dB"
    cycles = summary["widened"]["cycles_ratio"] if summary["widened"] else 1
    return f"{sqnr}, {cycles:.2f}x, {seconds:.1f} s" + (", warned" if summary["warnings"] else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("constant", choices=[name for name in vars(tuning) if name.isupper()], metavar="CONSTANT")
    parser.add_argument("values", nargs="+", type=ast.literal_eval, metavar="VALUE")
    parser.add_argument("--models", nargs="+", type=Path, required=True, metavar="FOLDER")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_row([arguments.constant, *(folder.name for folder in arguments.models)])
    print_row(["---:", *("---" for _ in arguments.models)])
    for value in arguments.values:
        setattr(tuning, arguments.constant, value)
        print_row([str(value), *map(built, arguments.models)])


if __name__ == "__main__":
    main()
