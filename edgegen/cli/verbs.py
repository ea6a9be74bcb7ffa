"""The verbs. Each gets the shared arguments as a Job, and gives what is to be shown."""

from dataclasses import replace
from itertools import chain
from math import inf
from pathlib import Path

import click

from edgegen.analysis import tables, text, verification
from edgegen.analysis.int8_hint import int8_hint
from edgegen.analysis.onnx_listing import listing_rows, onnx_listing
from edgegen.analysis.profile import profile_of
from edgegen.analysis.report import report_page, report_result
from edgegen.builds.files import text_of, write_files
from edgegen.builds.packages import PACKAGES, check_replaceable, edits, stale_files, without_absent_example
from edgegen.checks import Finding, with_findings
from edgegen.cli.shared import PATH, Job, PlaceOrBoard, takes_job
from edgegen.cli.terminal import Outcome
from edgegen.data import npz_bytes
from edgegen.errors import EdgegenError, quoted
from edgegen.frontend import load_model
from edgegen.runners import PLACES, RV32
from edgegen.targets import target_named


def _written(result: text.Result, files: dict[Path, str] | dict[Path, bytes]) -> Outcome:
    given = click.get_current_context().params
    inputs = [given[key] for key in ("model", "calibration", "data", "test_vectors") if given.get(key)]
    for path in files:
        if path.is_file() and any(each.is_file() and path.samefile(each) for each in inputs):
            raise EdgegenError(f"{quoted(path)} is an input of this command, and would be lost. Choose another -o.")
    write_files(files)
    result = result | {"files": list(map(str, files))}
    return Outcome(result, [text.build_rows(result)])


@click.command()
@takes_job
@click.option("-o", "directory", type=PATH, default="build", metavar="DIR", help="Where to write. By default build.")
@click.option("--dump-ir", is_flag=True, help="Also writes the program as text after each stage.")
@click.option("--package", type=click.Choice(list(PACKAGES)), help="Lays DIR out as that ecosystem's library.")
@click.option("--test-vectors", type=PATH, metavar="DATA", help="Also writes NAME_test.c, which checks these samples.")
@click.option("--test-firmware", is_flag=True, help="Also writes NAME_serial.c and .h, for --on serial:PORT.")
@click.option("--check", is_flag=True, help="Writes nothing, and fails if the files in DIR are not of this build.")
def build(
    job: Job,
    directory: Path,
    dump_ir: bool,
    package: str | None,
    test_vectors: Path | None,
    test_firmware: bool,
    check: bool,
) -> Outcome:
    """Writes DIR/NAME.c and DIR/NAME.h.

    \b
    edgegen build kws.onnx --calibration samples.npz -o firmware/model
    edgegen build vww.onnx --input-range 0:1 --input-type uint8 --target cortex-m4 --ram 48k
    """
    stages: dict[str, str] = {}
    built = job.build(stages.__setitem__ if dump_ir else None)
    vectors = built.samples(test_vectors) if test_vectors else None
    result = with_findings(
        built.summary, (Finding("data-changed", note) for note in (vectors.notes if vectors else ()))
    )
    files = built.files(directory, package, vectors, test_firmware)
    if check:
        failures = list(stale_files(without_absent_example(files, directory, package)))
        result = with_findings(result, (x for path, fresh in files.items() for x in edits(path, text_of(path), fresh)))
        verdict = "The files are not up to date." if failures else "The files are up to date."
        return Outcome(result | {"failures": failures}, [verdict])
    check_replaceable(files)
    dumps = {directory / f"{job.name}.{n}-{stage}.ir": ir for n, (stage, ir) in enumerate(stages.items(), start=1)}
    return _written(result, files | dumps)


@click.command()
@takes_job
@click.option("--data", type=PATH, required=True, metavar="DATA", help="The samples to run.")
@click.option("--on", type=PlaceOrBoard(PLACES), default="reference", help="By default the numpy reference.")
@click.option("-o", "file", type=PATH, required=True, metavar="OUT.npz", help="Gets the real outputs by ONNX name.")
def run(job: Job, data: Path, on: str, file: Path) -> Outcome:
    """Runs the compiled model on samples.

    \b
    edgegen run kws.onnx --calibration samples.npz --data test.npz --on cortex-m4 -o outputs.npz
    """
    if file.suffix.lower() in (".csv", ".tsv", ".txt", ".json"):
        raise click.UsageError("The outputs are written as numpy arrays, so name the file OUT.npz.")
    built = job.build()
    samples = built.samples(data)
    result = built.summary_on(samples)
    outputs, findings = built.run(samples, on)
    return _written(with_findings(result, findings), {file: npz_bytes(outputs)})


@click.command(short_help="Checks the C against the reference, and that against onnxruntime.")
@takes_job
@click.option("--data", type=PATH, metavar="DATA", help="The samples to check. By default those of the calibration.")
@click.option("--on", type=PlaceOrBoard(PLACES), default="host", help="By default the host.")
@click.option("--min-sqnr", type=float, metavar="DB", help="Fails if an output is further than this from onnxruntime.")
@click.option("--source", type=PATH, metavar="DIR", help="Checks the C that is in DIR, rather than a fresh build.")
@click.option("--layers", is_flag=True, help="Also checks each layer, and shows its range and its error.")
def verify(job: Job, data: Path | None, on: str, min_sqnr: float | None, source: Path | None, layers: bool) -> Outcome:
    """Checks that the C equals the reference in every bit, and how close that is to onnxruntime.

    \b
    edgegen verify kws.onnx --calibration samples.npz --data test.npz --source firmware/model
    edgegen verify kws.onnx --calibration samples.npz --layers --on cortex-m4
    edgegen verify kws.onnx --calibration samples.npz --on serial:/dev/ttyACM0
    """
    if source and on == "reference":
        raise click.UsageError("--source checks C, so --on must be the host or a core.")
    built = job.build()
    model = built.compilation.program.model
    sources = verification.shipped_sources(source, job.name, model) if source else built.sources
    result = verification.verify(built, sources, built.samples(data), on, min_sqnr, layers)
    return Outcome(result, [*([tables.accuracy_table(result)] if layers else []), text.verify_rows(result)])


@click.command()
@takes_job
@click.option(
    "--on", type=PlaceOrBoard(PLACES[1:]), help="By default the target's core. A part adds its flash's stalls."
)
@click.option("--mhz", type=float, metavar="MHZ", help="Adds milliseconds at this clock of the core.")
@click.option("--csv", "as_csv", is_flag=True, help="Prints the layers as CSV.")
def profile(job: Job, on: str | None, mhz: float | None, as_csv: bool) -> Outcome:
    """Shows what each layer costs in time and memory.

    \b
    edgegen profile kws.onnx --target cortex-m4 --on stm32l4 --mhz 120
    edgegen profile kws.onnx --target host --csv > layers.csv
    """
    if as_csv and job.as_json:
        raise click.UsageError("Choose one of --csv and --json.")
    on = on or target_named(job.options.target).core
    if mhz is not None and (on == "host" or not 0 < mhz < inf):
        raise click.UsageError(
            "--mhz takes the clock of a board or an emulated core, such as 120. The host's time is measured."
        )
    if mhz is not None and on == RV32:
        raise click.UsageError("On rv32 only instructions are counted, and they give no time. Leave out --mhz.")
    result = profile_of(job.build(), on, mhz)
    with_int8 = replace(job, options=replace(job.options, weights="int8", weight_budget=None))
    hint = None if as_csv else int8_hint(result, lambda: profile_of(with_int8.build(), on))
    result["hints"] = [hint] if hint else []
    layers = tables.profile_table(result)
    if as_csv:
        return Outcome(result, [layers.csv().removesuffix("\n")])
    return Outcome(result, [layers, tables.types_table(result), text.profile_rows(result)])


@click.command()
@takes_job
@click.option("--data", type=PATH, metavar="DATA", help="The samples to check. By default those of the calibration.")
@click.option("--on", type=click.Choice(PLACES[1:]), help="Where to time it. By default the target's core.")
@click.option("-o", "file", type=PATH, metavar="FILE.html", help="Where to write. By default build/NAME.html.")
def report(job: Job, data: Path | None, on: str | None, file: Path | None) -> Outcome:
    """Writes a web page on the memory, time and accuracy of each layer.

    \b
    edgegen report kws.onnx --calibration samples.npz --data test.npz -o kws.html
    """
    built = job.build()
    result = report_result(built, built.samples(data), on)
    return _written(result, {file or Path("build", f"{job.name}.html"): report_page(built, result)})


@click.command()
@takes_job
def inspect(job: Job) -> Outcome:
    """Lists the layers, and the RAM and flash that they need.

    Of a model that cannot be compiled, it lists the ONNX nodes and marks those that are unsupported.

    \b
    edgegen inspect kws.onnx
    edgegen inspect vww.onnx --weights int8 --ram 64k
    """
    try:
        summary = job.build().summary
    except EdgegenError as refusal:
        listing = onnx_listing(load_model(job.model).proto, refusal)
        return Outcome(listing, [tables.onnx_table(listing), listing_rows(listing)])
    return Outcome(summary, [tables.inspect_table(summary), chain(text.build_rows(summary), text.need_rows(summary))])


VERBS = [build, run, verify, profile, report, inspect]
