"""The planner: what it saves, that no schedule changes a bit, and that its checker catches a wrong plan."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.checks import assert_bit_exact, check, compiled, inputs_of, layer_types, with_extremes
from support.models import Net
from support.random_graphs import RandomGraph

from edgegen import EdgegenError
from edgegen.errors import InternalError
from edgegen.memory import Call, Copy, Repeat, check_plan
from edgegen.memory.plan import flattened
from edgegen.quantize import run_reference

CAMERA = {"input_layout": "channels-last"}


def image_bytes(channels, height, width):
    return 2 * channels * height * width


def least_ram(model, data, **options):
    with pytest.raises(EdgegenError, match=r"set by (layer \d+|its inputs)") as refusal:
        compiled(model, data, ram=1, **options)
    return int(re.search(r"least that would do is (\d+) bytes", str(refusal.value))[1])


def separable_stack(height=30, blocks=3):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 1, height, 6), 1, 16, (3, 3), pads=[1] * 4))
    for _ in range(blocks):
        x = net.Relu(net.conv(net.Relu(net.conv(x, 16, 16, (3, 3), group=16, pads=[1] * 4)), 16, 16))
    return net, net.dense(net.Flatten(net.GlobalAveragePool(x)), 16, 4)


def test_a_result_overlaps_its_operand_by_default():
    plan = check(*separable_stack()).program.plan
    assert plan.arena_bytes == plan.floor_bytes <= image_bytes(16, 30 + 3, 6)


def test_a_residual_sum_is_done_in_place():
    net = Net()
    x = net.conv(net.input(1, 8, 6, 6), 8, 8)
    y = net.Add(x, net.conv(net.Relu(net.conv(x, 8, 8, (3, 3), pads=[1] * 4)), 8, 8, (3, 3), pads=[1] * 4))
    last = check(net, net.conv(y, 8, 2), **CAMERA).program.plan.steps
    (call,) = (step for step in flattened(last) if isinstance(step, Call) and len(step.operands) == 2)
    assert call.result == call.operands[1]


@pytest.mark.parametrize("axis", [1, 2])
def test_a_concat_needs_no_copy(axis):
    net = Net()
    x = net.input(1, 4, 6, 5)
    inner = net.Concat(net.conv(x, 4, 4), net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4), axis=axis)
    joined = net.Concat(net.Relu(net.conv(x, 4, 4, (3, 3), pads=[1] * 4)), inner, axis=axis)
    assert "concat" not in layer_types(check(net, net.conv(joined, 12 if axis == 1 else 4, 2), **CAMERA))


def test_branches_run_in_the_order_that_needs_least():
    net = Net()
    x = net.input(1, 2, 10, 10)
    wide = [net.Relu(net.conv(x, 2, 32)) for _ in range(3)]
    narrow = [net.Relu(net.conv(each, 32, 2)) for each in wide]
    assert check(net, net.Sum(*narrow), **CAMERA).program.plan.arena_bytes < 1.5 * image_bytes(32, 10, 10)


def test_under_a_budget_no_large_tensor_exists_whole_and_no_row_is_computed_twice():
    compilation = check(*separable_stack(), ram=4000)
    plan, rows = compilation.program.plan, {}
    assert plan.arena_bytes <= 4000 < image_bytes(16, 30, 6)

    def count(steps, counters):
        for step in steps:
            if isinstance(step, Repeat):
                for trip in range(step.trips):
                    count(step.steps, {step.counter: trip})
            elif isinstance(step, Call) and step.rows:
                rows.setdefault(step.node, []).extend(range(*(bound.at(counters) for bound in step.rows)))

    count(plan.steps, {})
    assert all(sorted(done) == list(range(len(done))) for done in rows.values())


def test_the_code_of_a_pipeline_does_not_grow_with_the_height():
    def steps(height):
        net, y = separable_stack(height)
        return len(list(flattened(compiled(net.model(y), net.samples(), ram=3000 + 12 * height).program.plan.steps)))

    assert steps(960) == steps(240) < 100


def test_under_a_budget_a_channels_first_input_is_transposed_row_by_row():
    net = Net()
    y = net.conv(net.input(1, 3, 32, 32), 3, 2, (3, 3), strides=[4, 4])
    assert check(net, y, ram=7500).program.plan.arena_bytes < 1.25 * image_bytes(3, 32, 32)


def test_the_least_ram_in_a_refusal_is_enough():
    net, y = separable_stack()
    least = least_ram(net.model(y), net.samples())
    assert check(net, y, ram=least).program.plan.arena_bytes == least


@pytest.mark.parametrize("seed", range(24))
def test_every_schedule_gives_the_same_bits(seed):
    graph = RandomGraph(seed, tallest=40)
    model, data = graph.model(), graph.net.samples()
    default = compiled(model, data, **CAMERA)
    least, inputs = least_ram(model, data, **CAMERA), with_extremes(default, inputs_of(default))
    expected = run_reference(default.program.model, inputs)
    for budget in {least, graph.between(least, default.program.plan.arena_bytes)}:
        tight = compiled(model, data, ram=budget, **CAMERA)
        assert tight.program.plan.arena_bytes <= budget
        np.testing.assert_equal(run_reference(tight.program.model, inputs), expected)
        assert_bit_exact(tight, inputs=inputs)


@pytest.mark.parametrize("ranges", ["0:1", "-1:1", "-2.1:2.2,-2:2.4,-1.8:2.6"])
@pytest.mark.parametrize("pad", [0, 1])
def test_camera_bytes_are_normalised_rightly_at_the_borders_too(ranges, pad):
    net = Net()
    y = net.conv(net.input(1, 3, 8, 6), 3, 4, (3, 3), pads=[pad] * 4)
    low, high = np.array([pair.split(":") for pair in ranges.split(",")], float).T[..., None, None]
    pixels = net.random.integers(0, 256, (16, 3, 8, 6))
    data = (low + (high - low) * pixels / 255).astype(np.float32)
    compilation = check(net, y, data=data, min_db=65, input_type="uint8", input_range=ranges, **CAMERA)
    ((port, tensor),) = compilation.program.model.input_tensors
    assert tensor.bytes == 3 * 8 * 6
    np.testing.assert_array_equal(port.to_integers(data[:, None], tensor.format)[:, 0], pixels.transpose(0, 2, 3, 1))


def test_camera_bytes_never_exist_as_a_whole_int16_image():
    net = Net()
    y = net.conv(net.input(1, 3, 40, 40), 3, 2, (3, 3), strides=[2, 2], pads=[1] * 4)
    data = net.random.uniform(-1, 1, (4, 3, 40, 40))
    compilation = check(net, y, data=data, min_db=40, input_type="uint8", input_range="-1:1", **CAMERA)
    assert compilation.program.plan.arena_bytes < 0.7 * image_bytes(3, 40, 40)


class TestTheChecker:
    @staticmethod
    def program(**options):
        net, y = separable_stack()
        return compiled(net.model(y), net.samples(), **options).program

    @pytest.mark.parametrize("by", [4, 2 * 16 * 6])
    def test_catches_an_overlap_that_is_too_close(self, by):
        program = self.program()
        max(program.plan.buffers, key=lambda buffer: (buffer.size, buffer.offset)).offset -= by
        with pytest.raises(InternalError, match="memory plan"):
            check_plan(program.model, program.plan)

    def test_catches_each_missing_step_of_a_pipeline(self):
        program = self.program(ram=4000)
        steps = program.plan.steps
        assert any(isinstance(step, Copy) for step in flattened(steps))
        for index in range(len(steps)):
            with pytest.raises(InternalError, match="memory plan"):
                check_plan(program.model, replace(program.plan, steps=[*steps[:index], *steps[index + 1 :]]))
