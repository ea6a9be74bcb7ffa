"""build, run and verify."""

import sys
from pathlib import Path

import click

from edgegen import verification
from edgegen.cli import terminal
from edgegen.cli.shared import PATH, Job, takes_job
from edgegen.data import load_samples, npz_bytes
from edgegen.files import write_files
from edgegen.network import Network
from edgegen.runners import PLACES

CHECK_FAILED = 1


@click.command()
@takes_job
@click.option("-o", "directory", type=PATH, default="build", metavar="DIR", help="Where to write. By default build.")
@click.option("--dump-ir", is_flag=True, help="Also writes the program as text after each stage.")
def build(job: Job, directory: Path, dump_ir: bool) -> None:
    """Writes DIR/NAME.c and DIR/NAME.h.

    \b
    edgegen build kws.onnx --calibration samples.npz -o firmware/model
    """
    stages: dict[str, str] = {}
    network = Network(job.compile(stages.__setitem__ if dump_ir else None), job.name)
    summary, files = network.summary, network._files(directory)
    files |= {directory / f"{job.name}.{n}-{stage}.ir": text for n, (stage, text) in enumerate(stages.items(), start=1)}
    write_files(files)
    terminal.show(summary | {"files": list(map(str, files))}, terminal.build_rows, job.as_json)


@click.command()
@takes_job
@click.option("--data", type=PATH, required=True, metavar="DATA", help="The samples to run.")
@click.option("--on", type=click.Choice(PLACES), default="reference", help="By default the numpy reference.")
@click.option("-o", "file", type=PATH, required=True, metavar="OUT.npz", help="Gets the real outputs by ONNX name.")
def run(job: Job, data: Path, on: str, file: Path) -> None:
    """Runs the compiled model on samples.

    \b
    edgegen run kws.onnx --calibration samples.npz --data test.npz --on cortex-m4 -o outputs.npz
    """
    network = Network(job.compile(), job.name)
    summary = network.summary
    write_files({file: npz_bytes(network.run(data, on))})
    terminal.show(summary | {"files": [str(file)]}, terminal.build_rows, job.as_json)


@click.command()
@takes_job
@click.option("--data", type=PATH, metavar="DATA", help="The samples to check. By default those of the calibration.")
@click.option("--on", type=click.Choice(PLACES), default="host", help="By default the host.")
@click.option("--min-sqnr", type=float, metavar="DB", help="Fails if an output is further than this from onnxruntime.")
@click.option("--source", type=PATH, metavar="DIR", help="Checks the C that is in DIR, rather than a fresh build.")
def verify(job: Job, data: Path | None, on: str, min_sqnr: float | None, source: Path | None) -> None:
    """Checks that the C equals the reference in every bit, and how close that is to onnxruntime.

    \b
    edgegen verify kws.onnx --calibration samples.npz --data test.npz --source firmware/model
    """
    if source and on == "reference":
        raise click.UsageError("--source checks C, so --on must be the host or a core.")
    compilation = job.compile()
    network, model = Network(compilation, job.name), compilation.program.model
    samples = load_samples(data, model, job.options) if data else compilation.samples
    sources = verification.shipped_sources(source, job.name, model) if source else network._sources
    result = verification.verify(compilation, sources, samples, on, min_sqnr)
    outputs = [port | accuracy for port, accuracy in zip(network.summary["outputs"], result["outputs"], strict=True)]
    terminal.show(network.summary | result | {"outputs": outputs}, terminal.verify_rows, job.as_json)
    if result["failures"]:
        sys.exit(CHECK_FAILED)
