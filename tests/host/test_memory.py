"""The planner: what it saves, that no schedule changes a bit, and that its checker catches a wrong plan."""

import re
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checks import assert_bit_exact, check, compiled, inputs_of, layer_types, with_extremes
from support.layers import allow_no_extra_ram
from support.models import Net
from support.random_graphs import RandomGraph

from edgegen import EdgegenError
from edgegen.errors import InternalError
from edgegen.memory import Buffer, Call, Copy, Place, Repeat, check_plan
from edgegen.memory.allocation import allocate
from edgegen.memory.lifetimes import bytes_in_use
from edgegen.memory.occupancy import Occupancy
from edgegen.memory.plan import flattened
from edgegen.quantize import run_reference
from edgegen.schedule.rolling import ShiftedStep, rolled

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


def test_a_result_overlaps_its_operand_by_default(monkeypatch):
    allow_no_extra_ram(monkeypatch)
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


@settings(max_examples=settings().max_examples // 4 + 1)  # each one runs the C compiler
@given(
    seed=st.integers(0, 2**32),
    target=st.sampled_from(["cortex-m", "cortex-m0", "cortex-m55"]),
    slack=st.floats(0, 1),
)
def test_every_schedule_gives_the_same_bits(seed, target, slack):
    graph, options = RandomGraph(seed, tallest=40), {"target": target, **CAMERA}
    model, data = graph.model(), graph.net.samples()
    default = compiled(model, data, **options)
    least, inputs = least_ram(model, data, **options), with_extremes(default, inputs_of(default))
    assert least <= default.program.plan.arena_bytes
    expected = run_reference(default.program.model, inputs)
    for budget in {least, least + int(slack * (default.program.plan.arena_bytes - least))}:
        tight = compiled(model, data, ram=budget, **options)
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


@st.composite
def buffers(draw):
    born = draw(st.integers(0, 20))
    return Buffer("", draw(st.integers(1, 64)), born=born, dies=born + draw(st.integers(0, 12)))


def in_use_together(a, b):
    return a.born <= b.dies and b.born <= a.dies


class TestTheAllocator:
    @given(st.lists(buffers(), min_size=1, max_size=7), st.data())
    def test_keeps_buffers_apart_but_for_their_clearances(self, buffers, data):
        clearances = {}
        for a, b in pairwise(buffers):
            if data.draw(st.booleans()):
                clearances[a, b] = 4 * data.draw(st.integers(1, a.size // 4))
                clearances[b, a] = 4 * data.draw(st.integers(1, b.size // 4))
        allocate(buffers, clearances, floor=max(buffer.size for buffer in buffers))
        assert all(buffer.offset >= 0 and buffer.offset % 4 == 0 for buffer in buffers)
        assert max(buffer.end for buffer in buffers) <= sum(buffer.size for buffer in buffers)
        for lower, upper in combinations(sorted(buffers, key=lambda buffer: buffer.offset), 2):
            if in_use_together(lower, upper):
                assert upper.offset - lower.offset >= clearances.get((lower, upper), lower.size)

    @given(st.lists(st.integers(1, 1000), min_size=1, max_size=30))
    def test_reaches_the_floor_of_a_chain(self, sizes):
        chain = [Buffer("", size, born=time, dies=time + 1) for time, size in enumerate(sizes)]
        floor = int(bytes_in_use(chain).max())
        allocate(chain, {}, floor)
        assert max(buffer.end for buffer in chain) == floor

    @given(st.lists(st.tuples(buffers(), st.integers(0, 200), st.booleans()), max_size=12), buffers())
    def test_knows_exactly_which_bytes_are_taken(self, placings, newcomer):
        occupancy, taken = Occupancy(last_time=32), set()
        for buffer, offset, is_taken_back in placings:
            occupancy.add(buffer, offset)
            if is_taken_back:
                occupancy.add(buffer, offset, count=-1)
            elif in_use_together(buffer, newcomer):
                taken |= set(range(offset, offset + buffer.size))
        assert [byte for span in occupancy.during(newcomer).spans() for byte in range(*span)] == sorted(taken)


COPIES = [Copy(Place(Buffer("", 4)), Place(Buffer("", 4)), size) for size in (1, 2, 3)]
SHIFTS = st.tuples(st.integers(-3, 3), st.integers(-3, 3))


@st.composite
def unrolled_loops(draw, fewest_trips):
    """The length of a loop's body, and all the steps that it runs."""
    body = draw(st.lists(st.tuples(st.sampled_from(COPIES), SHIFTS, SHIFTS), min_size=1, max_size=5))
    return len(body), [
        ShiftedStep(copy, (first[0] + trip * change[0], first[1] + trip * change[1]))
        for trip in range(draw(st.integers(fewest_trips, 30)))
        for copy, first, change in body
    ]


class TestRolling:
    @given(st.lists(unrolled_loops(fewest_trips=1), max_size=4))
    def test_keeps_every_step_in_its_order(self, loops):
        def run(steps, counters):
            for step in steps:
                if isinstance(step, Repeat):
                    for trip in range(step.trips):
                        yield from run(step.steps, {step.counter: trip})
                else:
                    yield step.size, step.source.offset.at(counters), step.target.offset.at(counters)

        steps = [step for _, unrolled in loops for step in unrolled]
        assert list(run(rolled(steps), {})) == [(step.base.size, *step.shifts) for step in steps]

    @given(unrolled_loops(fewest_trips=3))
    def test_finds_a_loop_again(self, loop):
        body_length, steps = loop
        (repeat,) = rolled(steps)
        assert len(repeat.steps) <= body_length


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


def test_a_model_with_no_layers_is_refused_a_budget_that_its_input_does_not_fit():
    net = Net()
    with pytest.raises(EdgegenError, match="least that would do is 16"):
        compiled(net.model(net.Identity(net.input(1, 8))), net.samples(), ram=1)
