"""One HTML page about a build, which needs no other file and no network."""

from itertools import chain

from edgegen.analysis import tables, text
from edgegen.analysis.charts import arena_picture, bar_chart
from edgegen.analysis.profile import profile_of
from edgegen.analysis.text import Result
from edgegen.analysis.verification import Bar, verify
from edgegen.builds.build import Build
from edgegen.checks import Finding, with_findings
from edgegen.data import Samples
from edgegen.errors import EdgegenError, printable
from edgegen.resources import render
from edgegen.version import __version__

HIGHEST_DB = 100  # so that a layer with no error does not dwarf the others
TIMINGS = {
    "cycles": ("Estimated cycles", "cycles", tables.CYCLES),
    "seconds": ("Time on the host", "us", tables.MICROSECONDS),
}


def report_result(build: Build, samples: Samples, where: str | None = None) -> Result:
    """The accuracy of each layer, and its cost on `where`.

    By default that is the target's core, if this machine can measure it.
    """
    verified = verify(build, build.sources, samples, "reference", Bar(), by_layer=True)
    try:
        profile = profile_of(build, where or build.compilation.program.target.core)
    except EdgegenError as reason:
        if where:
            raise
        return with_findings(verified, [Finding("no-timings", f"The report has no timings. {reason}")])
    layers = [cost | accuracy for cost, accuracy in zip(profile["layers"], verified["layers"], strict=True)]
    return with_findings(profile | verified | {"on": profile["on"], "layers": layers}, build.findings)


def report_page(build: Build, result: Result) -> str:
    program, layers, is_timed = build.compilation.program, result["layers"], "layer_types" in result
    costs = tables.cost_columns(result) if is_timed else []
    charts = [TIMINGS[tables.cost_key(result)]] if is_timed else []
    charts.append(("Flash for constants", "bytes", tables.WEIGHTS))
    columns = [tables.INDEX, tables.OPERATION, tables.SHAPE, tables.MACS, *costs, *tables.MEMORY, *tables.ACCURACY]
    return render(
        "report/page.html",
        result=result,
        version=__version__,
        options=printable(" ".join(program.arguments)),
        rows=chain(text.build_rows(result), text.cost_rows(result) if is_timed else [], text.accuracy_rows(result)),
        arena=arena_picture(program.plan),
        charts=[(title, bar_chart(layers, unit, column)) for title, unit, column in charts],
        sqnr_chart=bar_chart(layers, "dB", tables.SQNR, tables.OWN_SQNR, ceiling=HIGHEST_DB),
        table=tables.TextTable([*columns, tables.NAMES], layers),
    )
