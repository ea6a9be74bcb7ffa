"""The generated C beside other code: its self-test, its names, its sections and its guards."""

import re
from dataclasses import replace

import pytest
from support.checks import STRICT, assert_bit_exact, compiled
from support.firmware import Toolchain, run, section_sizes, symbols, write_checker, write_model
from support.models import Net

from edgegen.codegen import header_text
from edgegen.runners.objects import function_spans

HOST = Toolchain("host", "gcc", "-O1")
SMALL = "-O2 -ffunction-sections -fdata-sections"


def dense_layers(count=2, **options):
    net = Net()
    x = net.input(1, 6)
    for _ in range(count):
        x = net.Relu(net.dense(x, 6, 6))
    return compiled(net.model(net.Sigmoid(x)), net.samples(), **options)


def program(folder, main, toolchain=HOST, *link_flags):
    (folder / "main.c").write_text(f'#include <string.h>\n#include "net.h"\n{main}\n')
    return toolchain.link(folder, [toolchain.compile(folder, stem) for stem in ("net", "main")], *link_flags)


SELF_TEST = "static net_arena arena;\nint main(void) { return net_self_test(&arena); }"


def running_mean():
    net = Net()
    mean = net.Add(
        net.Mul(net.input(1, 4, name="mean"), 0.5), net.dense(net.input(1, 6, name="x"), 6, 4), outputs=["next"]
    )
    return compiled(net.model(net.Tanh(mean), mean), net.samples(), state="next=mean")


def test_a_change_to_any_one_byte_of_the_constants_fails_the_self_test(tmp_path):
    write_model(tmp_path, dense_layers(target="portable"))
    source = (tmp_path / "net.c").read_text().replace("const net_constants_t", "net_constants_t")
    (tmp_path / "net.c").write_text(
        source
        + """
        int main(void)
        {
            static net_arena arena;
            for (size_t at = 0; at < sizeof net_constants; at++) {
                for (int bits = 1; bits < 256; bits += at ? 127 : 1) {
                    ((uint8_t *)&net_constants)[at] ^= (uint8_t)bits;
                    if (net_self_test(&arena) != 1) return 1;
                    ((uint8_t *)&net_constants)[at] ^= (uint8_t)bits;
                }
            }
            return sizeof net_constants < 2 * 6 * 6 * sizeof(int16_t) || net_self_test(&arena);
        }"""
    )
    HOST.execute(HOST.link(tmp_path, [HOST.compile(tmp_path, "net")]))


def test_the_self_test_finds_a_wrong_computation(tmp_path):
    write_model(tmp_path, dense_layers(target="portable"))
    source = tmp_path / "net.c"
    source.write_text(source.read_text().replace(" += in[", " -= in["))
    HOST.execute(program(tmp_path, SELF_TEST), status=2)


def test_the_self_test_takes_any_state_and_leaves_it_reset(tmp_path):
    write_model(tmp_path, running_mean())
    main = """
        static net_arena arena;
        static net_state state, fresh;
        int main(void)
        {
            memset(&state, 0x33, sizeof state);
            net_reset(&fresh);
            return net_self_test(&arena, &state) || memcmp(&state, &fresh, sizeof state);
        }"""
    HOST.execute(program(tmp_path, main))


def test_two_arenas_run_one_model_at_once(tmp_path):
    """Before each layer of one run, a whole other run takes place, as in an interrupt."""
    write_model(tmp_path, dense_layers())
    main = """
        static net_arena first, second;
        static int depth, interruptions, failures;
        void net_layer_begin(int index)
        {
            (void)index;
            if (depth++ == 0) {
                memset(&second, 0x5A, sizeof second);
                net_run(&second);
                failures += net_self_test(&second);
                interruptions++;
            }
        }
        void net_layer_end(int index) { (void)index; depth--; }
        int main(void) { return net_self_test(&first) || failures || interruptions != NET_LAYERS; }"""
    toolchain = Toolchain("host", "gcc", "-O2 -DNET_PROFILE")
    toolchain.execute(program(tmp_path, main, toolchain))
    assert not symbols(HOST.compile(tmp_path, "net"), defined=False) & {"net_layer_begin", "net_layer_end"}


def test_cpp_calls_c_through_the_header(tmp_path):
    models = {"first": dense_layers(), "second": running_mean()}
    for name, compilation in models.items():
        write_model(tmp_path, compilation, name)
    write_checker(tmp_path, models)
    main = Toolchain("host", "gcc++", "-O1").compile(tmp_path, "main")
    HOST.execute(HOST.link(tmp_path, [main, *(HOST.compile(tmp_path, name) for name in models)]))


def test_the_header_of_another_build_stops_at_an_error(tmp_path):
    write_model(tmp_path, compilation := dense_layers())
    # This stands for another version of the compiler, which gets the same model, data and options.
    same_hash = replace(dense_layers(3).program, digest=compilation.program.digest)
    for other in (running_mean().program, dense_layers(weights="int8").program, same_hash):
        (tmp_path / "net.h").write_text(header_text(other, "net"))
        assert "net.h comes from another build" in run("gcc", "-E", "net.c", "-o", "net.i", folder=tmp_path, status=1)
    (tmp_path / "net.h").write_text(header_text(dense_layers().program, "net"))
    HOST.compile(tmp_path, "net")


# Some are alike once made into C, some look like the header's own names, and some would end a comment.
NAMES = ["a.b", "a_b", "a_b_2", "a/b", "0", "1", "n0", "0_t", "0_scale", "", "输入", "出力", "int", "run", "x" * 99]
NAMES += ["x" * 98, "*/ #error", "/*", "??/", "a\\\nb", "%s{{ x }}", "A.B", "_a__b_"]


@pytest.mark.parametrize("name", ["net", "conv", "LAYER", "kernels", "constants", "self", "fill", "int16"])
def test_any_text_gives_unique_aliases_with_the_prefix(tmp_path, name):
    net = Net()
    outputs = [net.Relu(net.input(1, 2, name=text), name=text, outputs=[f"{text}."]) for text in NAMES]
    write_model(tmp_path, compiled(net.model(*outputs), net.samples(), target="portable"), name)
    header = (tmp_path / f"{name}.h").read_text()
    macros = re.findall(r"^#define (\w+)", header, re.MULTILINE)
    aliases = re.findall(rf"^#define (\w+) ({name}_(?:in|out)put_\d+)$", header, re.MULTILINE)
    assert header.isascii()
    assert len(set(macros)) == len(macros)
    assert all(macro.lower().startswith(f"{name.lower()}_") and "__" not in macro for macro in macros)
    assert len({function for _, function in aliases}) == 2 * len(NAMES)
    code = re.sub(r"/\*.*?\*/", "", header + (tmp_path / f"{name}.c").read_text(), flags=re.DOTALL)
    words = re.findall(r"\w+", code)
    assert [alias for alias, _ in aliases if words.count(alias) > 1] == []
    run("gcc", "-std=c99", *STRICT, "-fsyntax-only", f"{name}.c", folder=tmp_path)


def test_a_model_without_constants_or_layers():
    net = Net()
    compilation = compiled(net.model(net.Flatten(net.input(1, 2, 3))), net.samples())
    assert_bit_exact(compilation)


def test_gcc_keeps_a_layer_that_walks_weights_and_biases_together(tmp_path):
    """Without noipa, gcc 12 drops this layer's call at -O2."""
    net = Net()
    y = net.Relu(net.conv(net.input(1, 8, 48, 48), 8, 16))
    write_model(tmp_path, compiled(net.model(y), net.samples(2), target="portable"))
    toolchain = Toolchain("host", "gcc", "-O2")
    toolchain.execute(program(tmp_path, SELF_TEST, toolchain))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55"])
def test_weights_and_layers_go_to_named_sections(tmp_path, core, compiler):
    write_model(tmp_path, compilation := dense_layers(target=core))
    macros = '-DNET_WEIGHTS_SECTION=".external" -DNET_CODE_SECTION=".fast"'
    sizes = section_sizes(Toolchain(core, compiler, f"{SMALL} {macros}").compile(tmp_path, "net"))
    assert 2 * 6 * 6 * 2 <= sizes.pop(".external") <= compilation.program.weight_bytes
    assert sizes.pop(".fast")
    assert not [name for name in sizes if not re.search(r"\.(net|fill|hash)_|exidx", name)]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("clang --target=msp430 -ffreestanding", "an int of at least 32 bits"),
        ('tcc -DNET_CODE_SECTION=".fast"', "Naming a section needs"),
    ],
)
def test_what_cannot_work_stops_at_an_error(tmp_path, command, complaint):
    write_model(tmp_path, dense_layers())
    assert complaint in run(*command.split(), "-E", "net.c", folder=tmp_path, status=1)


def test_clang_converts_on_helium_when_the_fraction_bits_equal_a_stride(tmp_path):
    """With a scale that it can see, clang 14 puts the number of the register that holds 16 where the shift belongs."""
    net = Net()
    compilation = compiled(net.model(net.Relu(net.input(1, 400))), input_range="-0.5:0.5")
    assert compilation.program.model.graph.inputs[0].format.frac_bits == 16
    write_model(tmp_path, compilation)
    write_checker(tmp_path, {"net": compilation})
    toolchain = Toolchain("cortex-m55", "clang", "-O2")
    toolchain.execute(toolchain.link(tmp_path, [toolchain.compile(tmp_path, stem) for stem in ("net", "main")]))


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4", "cortex-m55"])
def test_the_self_test_finds_a_changed_byte_in_flash(tmp_path, core):
    toolchain = Toolchain(core, "gcc", "-O2")
    write_model(tmp_path, dense_layers())
    image = program(tmp_path, SELF_TEST, toolchain)
    toolchain.execute(image)
    run("arm-none-eabi-objcopy", "-O", "binary", "-j", ".rodata", "net.o", "constants.bin", folder=tmp_path)
    content = bytearray(image.read_bytes())
    content[content.index((tmp_path / "constants.bin").read_bytes()) + 40] ^= 1
    image.write_bytes(content)
    toolchain.execute(image, status=1)


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_the_self_test_is_small_however_deep_the_model_and_goes_when_unused(tmp_path, core):
    toolchain = Toolchain(core, "gcc", SMALL)
    write_model(tmp_path, dense_layers(40))
    main = "static net_arena arena;\nint main(void) { net_run(&arena); return %s; }"
    unused = program(tmp_path, main % "0", toolchain)
    assert not [name for name in function_spans(unused) if re.match("net_self_test|fill_|hash_", name)]
    before = sum(section_sizes(unused).values())
    after = sum(section_sizes(program(tmp_path, main % "net_self_test(&arena)", toolchain)).values())
    assert 0 < after - before < 512
