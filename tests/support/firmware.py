"""Builds generated C into a program as a user's own toolchain would, and runs it."""

import os
import subprocess
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2
import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from edgegen.quantize import run_reference
from edgegen.runners.emulator import CORES, FIRMWARE
from support.checks import STRICT, inputs_of, sources_of, with_extremes
from support.requirements import require_tools

C_FILES = Path(__file__).with_name("c")
SOFT = "-mfloat-abi=soft"
TIMEOUT = 600
# `edgegen` and `python` are those that run the tests, even if their environment was never activated.
ENVIRONMENT = os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}


def run(*command, folder=None, status=0):
    """What the program printed, on both streams."""
    if isinstance(command[0], str):  # a Path is a program that the test has built
        require_tools(command[0])
    done = subprocess.run(
        command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, errors="replace", timeout=TIMEOUT
    )
    said = done.stdout + done.stderr
    assert done.returncode == status, f"exit status {done.returncode}: {' '.join(map(str, command))}\n{said[:3000]}"
    return said


def write_model(folder, compilation, name="net"):
    sources = sources_of(compilation, name)
    (folder / f"{name}.c").write_text(sources.source)
    (folder / f"{name}.h").write_text(sources.header)


def write_checker(folder, compilations):
    """main.c, which runs each model in one arena. It exits with 0, or with 10 * the model's number + the cause."""
    models = []
    for name, compilation in compilations.items():
        model = compilation.program.model
        if (
            model.is_slide or model.is_stream or model.inputs[0].is_fed
        ):  # it takes no whole sample, so its self-test alone judges it
            models.append((name, 0, [], [], model.state))
            continue
        inputs = with_extremes(compilation, inputs_of(compilation), count=1)
        stored = [port.reordered(x) for port, x in zip(model.inputs, inputs, strict=True)]
        models.append((name, len(inputs[0]), _literals(stored), _literals(run_reference(model, inputs)), model.state))
    template = jinja2.Template((C_FILES / "checker.c.j2").read_text(), trim_blocks=True, keep_trailing_newline=True)
    (folder / "main.c").write_text(template.render(models=models))


def _literals(arrays):
    return [(x[0].size, ", ".join(f"{value:.9e}f" for value in np.float32(x).ravel().tolist())) for x in arrays]


def symbols(path, defined):
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        exported = (each for each in table if each.name and each["st_info"]["bind"] != "STB_LOCAL")
        return {each.name for each in exported if (each["st_shndx"] != "SHN_UNDEF") == defined}


def section_sizes(path, flag=SH_FLAGS.SHF_ALLOC):
    with path.open("rb") as file:
        sections = ELFFile(file).iter_sections()
        return {each.name: each["sh_size"] for each in sections if each["sh_size"] and each["sh_flags"] & flag}


@dataclass(frozen=True)
class Toolchain:
    """`machine` is a Cortex-M core, or else host, rv32im, xtensa or powerpc."""

    machine: str
    compiler: str
    options: str

    def __str__(self):
        return f"{self.machine} {self.compiler} {self.options}"

    @property
    def flags(self):
        return self.options.split()

    @property
    def gcc(self):
        """The gcc for this machine, which also links what clang compiled."""
        if self.machine in CORES:
            core = CORES[self.machine]
            core = replace(core, float_flags=(SOFT,)) if SOFT in self.flags else core
            return ["arm-none-eabi-gcc", *core.compiler_flags]
        return {
            "host": ["gcc"],
            "rv32im": ["riscv64-unknown-elf-gcc", "-march=rv32im", "-mabi=ilp32", "-ffreestanding"],
            "xtensa": ["xtensa-lx106-elf-gcc", "-ffreestanding", "-ffunction-sections", "-mlongcalls"],
            "powerpc": ["powerpc-linux-gnu-gcc"],
        }[self.machine]

    @property
    def command(self):
        """Compiles one file, and stops at any warning."""
        program, *machine = self.gcc
        if self.compiler.startswith("clang"):
            machine += self._clang_target()
            program = "clang"
        language = ["-x", "c++", "-std=c++11"] if self.compiler.endswith("++") else ["-std=c99"]
        return [program, *machine, *language, *STRICT, *self.flags]

    def _clang_target(self):
        if self.machine not in CORES:
            return {"host": [], "rv32im": ["--target=riscv32", "-mno-relax"]}[self.machine]
        headers = run("arm-none-eabi-gcc", "-xc", "-M", "-include", "string.h", "/dev/null").split()
        newlib = next(Path(header).parent for header in headers if header.endswith("/string.h"))
        return ["--target=arm-none-eabi", "-fshort-enums", "-isystem", str(newlib)]

    def compile(self, folder, stem):
        run(*self.command, "-c", f"{stem}.c", "-o", f"{stem}.o", folder=folder)
        return folder / f"{stem}.o"

    def link(self, folder, objects, *flags):
        if "-flto" in self.flags and self.compiler == "clang":
            run("ld.lld", "-r", *objects, "-o", "optimized.o", folder=folder)
            objects = ["optimized.o"]
        elif "-flto" in self.flags:
            flags = (*flags, *self.flags, "-Wall", "-Werror")
        if self.machine in CORES:
            rest = [FIRMWARE / "startup.c", *CORES[self.machine].linker_flags]
        elif self.machine in ("rv32im", "xtensa"):
            rest = [C_FILES / "bare.c", "-nostdlib", "-Wl,--no-relax,--gc-sections", "-lgcc"]
        else:
            rest = ["-static"] * (self.machine != "host")
        run(*self.gcc, *flags, *objects, *rest, "-o", "program", folder=folder)
        return folder / "program"

    def execute(self, program, status=0):
        if core := CORES.get(self.machine):
            board = ["-machine", core.board, *core.qemu_options, "-nodefaults", "-nic", "none", "-display", "none"]
            emulator = ["qemu-system-arm", *board, "-semihosting-config", "enable=on,target=native", "-kernel"]
        else:
            emulator = {
                "host": [],
                "rv32im": ["qemu-riscv32"],
                "xtensa": ["qemu-xtensa", "-cpu", "lx106"],
                "powerpc": ["qemu-ppc"],
            }[self.machine]
        return run(*emulator, program, folder=program.parent, status=status)
