"""The reports on random graphs: they follow every schedule, and find no difference where there is none."""

import contextlib
from xml.etree import ElementTree

import pytest
from support.checks import compiled
from support.random_graphs import RandomGraph, seeds
from support.requirements import require_emulator, require_tools

from edgegen.analysis.charts import arena_picture
from edgegen.analysis.profile import profile_of
from edgegen.analysis.verification import Bar, verify
from edgegen.builds.build import Build
from edgegen.errors import EdgegenError


@pytest.mark.parametrize("seed", seeds(quick=5)[:200])
def test_a_random_graph(seed):
    require_tools("cc")
    require_emulator()
    graph = RandomGraph(seed, RandomGraph.ALL, tallest=16)
    model, data = graph.model(), graph.net.samples(4)
    compilation = compiled(model, data, target="cortex-m4")
    with contextlib.suppress(EdgegenError):
        compilation = compiled(model, data, target="cortex-m4", ram=compilation.program.plan.ram_bytes * 4 // 5)
    build = Build(compilation, "net")
    assert verify(build, build.sources, compilation.samples, "host", Bar(), by_layer=True)["failures"] == []
    assert all(layer["instructions"] for layer in profile_of(build, "cortex-m4")["layers"])
    ElementTree.fromstring(arena_picture(compilation.program.plan))
