"""Panels and staging: that no way to read the weights changes a bit, what they save, and that they give way."""

from dataclasses import replace

import pytest
from support.checks import assert_bit_exact, compiled, inputs_of, sources_of
from support.layers import ConvCase, choose_panels_by_chance, compiled_side_by_side, cut_every_sum, random_convs
from support.models import Net
from support.requirements import require_emulator, require_tools
from support.shapes import ODD_SHAPES

from edgegen.errors import InternalError
from edgegen.kernels import PanelsDoNotFit
from edgegen.memory import Call, check_plan
from edgegen.memory.plan import flattened
from edgegen.runners import Probe
from edgegen.runners.meter import Cost, Meter
from edgegen.schedule import flash

CORES = ("cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55")


def staging_calls(plan):
    return [step for step in flattened(plan.steps) if isinstance(step, Call) and step.staging]


def cost_on(part, compilation):
    require_emulator()
    require_tools("cc")
    sources = replace(sources_of(compilation), probe=Probe("stack", 1, hooked=False))
    runner = Meter(sources, part)
    _, calls = runner.measure([samples[:1] for samples in inputs_of(compilation)])
    return sum((cost for _, cost in calls), Cost())


def signal_stack(length=48, channels=64, **options):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 4, length), 4, channels, (3,), pads=[1, 1]))
    x = net.Relu(net.conv(x, channels, channels, (5,), pads=[2, 2]))
    x = net.Relu(net.conv(x, channels, channels, (3,), group=channels))
    return compiled(net.model(net.conv(x, channels, channels, (1,))), net.samples(8), target="cortex-m", **options)


def recurrent_layer(units=24, **options):
    net = Net()
    weights = [net.weights(4 * units, size)[None] for size in (4, units)]
    _, last = net.LSTM(net.input(30, 1, 4), *weights, hidden_size=units, outputs=2)
    return compiled(net.model(last), net.samples(8), target="cortex-m", **options)


@pytest.mark.parametrize("kind", ["int16", "int8", "cut"])
def test_any_panels_give_the_same_bits(kind, monkeypatch):
    choose_panels_by_chance(monkeypatch, kind)
    if kind == "cut":
        cut_every_sum(monkeypatch)
    cases = [*random_convs(len(kind), 6), *(case for case in ODD_SHAPES if case.filters >= 18 and case.channels < 25)]
    compilation = compiled_side_by_side(cases, target="cortex-m", weights="int8" if kind == "int8" else "int16")
    bodies = [kernel.body for layer in compilation.program.plan.layers for kernel in layer.kernels.values()]
    assert {("copy_words" in body, "_panel(" in body) for body in bodies} >= {
        (True, True),
        (True, False),
        (False, True),
    }
    assert_bit_exact(compilation, CORES if kind == "int16" else ("cortex-m0", "cortex-m4", "cortex-m55"))


@pytest.mark.parametrize("ram", [None, 4000])
def test_panels_in_strips_and_pipelines_give_the_same_bits(ram, monkeypatch):
    choose_panels_by_chance(monkeypatch, 1)
    net = Net()
    x = net.Relu(net.conv(net.input(1, 1, 30, 6), 1, 16, (3, 3), pads=[1] * 4))
    for _ in range(2):
        x = net.Relu(net.conv(net.Relu(net.conv(x, 16, 16, (3, 3), group=16, pads=[1] * 4)), 16, 16))
    compilation = compiled(net.model(net.GlobalAveragePool(x)), net.samples(8), target="cortex-m", ram=ram)
    assert any((call.visit is None) == bool(ram) for call in staging_calls(compilation.program.plan))
    assert_bit_exact(compilation, CORES)


def test_panels_of_a_layer_whose_pixels_are_too_far_apart_for_a_tile(monkeypatch):
    """Its tiles have one pixel and six filters, where the first that are tried have three pixels and two."""
    monkeypatch.setattr(flash._Reads, "cycles", lambda _, panels, costs: 0 if panels and panels.blocks else 1e7)
    compilation = compiled_side_by_side([ConvCase(2200, 14, (6,), (1,))], target="cortex-m4", weights="int8")
    assert any("_panel1(" in each.body for layer in compilation.program.plan.layers for each in layer.kernels.values())
    assert_bit_exact(compilation, ["cortex-m4"])


def test_a_batch_of_images_stages_its_weights_once():
    net = Net()
    y = net.conv(net.input(5, 8, 4, 4), 8, 8, (3, 3), pads=[1] * 4)
    compilation = compiled(net.model(y), net.samples(8), target="cortex-m4")
    assert cost_on("stm32l4", compilation).data_stalls < compilation.program.weight_bytes
    assert_bit_exact(compilation, ["cortex-m4"])


@pytest.mark.parametrize(("part", "cycles_a_byte"), [("stm32l4", 5 / 8), ("rp2040", 50 / 8), ("rp2350", 50 / 8)])
def test_weights_are_read_from_flash_only_a_few_times(part, cycles_a_byte):
    """Read for each tile, they would be read 16 times on the M4 and 48 times on the M0."""
    compilation = signal_stack()
    assert cost_on(part, compilation).data_stalls < 3 * cycles_a_byte * compilation.program.weight_bytes


@pytest.mark.parametrize(
    "case",
    [
        ConvCase(64, 64, (6, 6), (3, 3), {"pads": [1] * 4, "group": 2}),  # each group outgrows the cache
        ConvCase(256, 12, (6, 6), (3, 3), {"pads": [1] * 4}),  # and here six filters do
    ],
)
def test_large_groups_and_filters_are_not_read_for_each_pixel(case):
    compilation = compiled_side_by_side([case], target="cortex-m0")
    assert cost_on("rp2040", compilation).data_stalls < 3 * 50 / 8 * compilation.program.weight_bytes
    assert_bit_exact(compilation, ["cortex-m0"])


def test_a_recurrent_layer_stages_its_weights_once():
    compilation = recurrent_layer()
    in_flash = recurrent_layer(ram=compilation.program.plan.arena_bytes - 2 * 4 * 24 * 24)
    assert cost_on("stm32l4", compilation).data_stalls < cost_on("stm32l4", in_flash).data_stalls / 4
    assert_bit_exact(compilation, CORES)


def test_large_recurrent_weights_are_staged_only_if_a_budget_allows():
    by_default, allowed = (recurrent_layer(units=128, ram=ram).program.plan.arena_bytes for ram in (None, 200_000))
    assert 4 * by_default < 2 * 4 * 128 * 128 < allowed


def test_staging_gives_way_under_a_budget():
    default = signal_stack().program.plan
    tight = signal_stack(ram=default.arena_bytes - 1000).program.plan
    assert tight.arena_bytes <= default.arena_bytes - 1000
    assert signal_stack(ram=default.arena_bytes).program.plan.arena_bytes == default.arena_bytes


def test_the_checker_catches_staging_that_lies_on_a_tensor():
    program = signal_stack().program
    call = staging_calls(program.plan)[-1]
    call.staging.buffer.offset = call.operands[0].address.constant
    with pytest.raises(InternalError, match=r"loses|staged weights"):
        check_plan(program.model, program.plan)


def test_the_checker_catches_staged_weights_that_are_not_kept(monkeypatch):
    monkeypatch.setattr("edgegen.passes.gates.MOST_TERMS", 0)  # so that the cell keeps two layers
    program = recurrent_layer().program
    (loop,) = (step for step in program.plan.steps if getattr(step, "node", None) and not isinstance(step, Call))
    first, second, *_ = staging_calls(replace(program.plan, steps=[loop]))
    loop.steps[loop.steps.index(second)] = replace(second, staging=first.staging)
    with pytest.raises(InternalError, match="loses staged weights"):
        check_plan(program.model, program.plan)


def test_panels_that_a_kernel_cannot_run_are_left_out_of_the_plan(monkeypatch):
    def staged_layers(compilation):
        return [each.layer.name for each in compilation.program.plan.layers if each.layer.staging_bytes]

    def refuse(layer, panels, *_):
        raise PanelsDoNotFit(panels)

    monkeypatch.setattr(flash._Reads, "cycles", lambda _, panels, costs: 0 if panels and panels.blocks else 1e7)
    assert "_panel(" in sources_of(signal_stack()).source
    monkeypatch.setattr("edgegen.kernels.common.panels._by_panels", refuse)
    compilation = signal_stack()
    assert "_panel(" not in sources_of(compilation).source and not staged_layers(compilation)
