"""The assembly of ARMv6-M, in which every instruction has 16 bits and most reach only r0 to r7."""

from edgegen.graph import Format
from edgegen.kernels.arm.dsp.assembler import WORD
from edgegen.kernels.arm.thumb.assembler import REGISTER_ARGUMENTS, Assembly

BYTE_MAX = 255
BRANCH_REACH = 120  # instructions, for a branch with a condition


class BaselineAssembly(Assembly):
    directives = (".syntax unified",)  # gcc starts each statement in the older syntax

    def limit(self, register: str, format: Format) -> None:
        """Prepares the `spare` of `saturate`, which keeps it."""
        self.constant(register, format.high)

    def saturate(self, result: str, value: str, shift: int, format: Format, spare: str) -> None:
        self(*[f"mov {result}, {value}"] * (result != value), *[f"asrs {result}, #{shift}"] * bool(shift))
        done, t = self.label(), self.temporary
        if format.low == 0:
            self(f"cmp {result}, {spare}", f"bls {done}f")
            self(f"mvns {result}, {result}", f"asrs {result}, #31", f"ands {result}, {spare}")
        else:
            below = self.label()
            self(f"cmp {result}, {spare}", f"ble {below}f", f"movs {result}, {spare}", f"{below}:")
            self(*([f"mvns {t}, {spare}"] if format.low == ~format.high else self._constant(t, format.low)))
            self(f"cmp {result}, {t}", f"bge {done}f", f"movs {result}, {t}")
        self(f"{done}:")

    def _framed(self, body: list[str], size: int) -> list[str]:
        save = ["push {r4-r7, lr}", *(f"mov r{low}, r{low + 4}" for low in range(4, 8)), "push {r0-r7}"]
        restore = ["pop {r4-r7}", *(f"mov r{low + 4}, r{low}" for low in range(4, 8)), "pop {r4-r7, pc}"]
        release = f"add sp, #{size + WORD * REGISTER_ARGUMENTS}"
        return [*save, *[f"sub sp, #{size}"] * bool(size), *body, release, *restore]

    def _constant(self, register: str, value: int) -> list[str]:
        """Needs no literal pool, which would have to lie within 1 KB."""
        if value < 0:
            return [*self._constant(register, ~value), f"mvns {register}, {register}"]
        if value <= BYTE_MAX:
            return [f"movs {register}, #{value}"]
        if zeros := (value & -value).bit_length() - 1:
            return [*self._constant(register, value >> zeros), f"lsls {register}, #{zeros}"]
        if value & BYTE_MAX == BYTE_MAX:
            return [*self._constant(register, value + 1), f"subs {register}, #1"]
        return [*self._constant(register, value & ~BYTE_MAX), f"adds {register}, #{value & BYTE_MAX}"]

    def _addition(self, register: str, amount: int) -> list[str]:
        operation, size = "adds" if amount > 0 else "subs", abs(amount)
        if size > 2 * BYTE_MAX:
            return [*self._constant(self.temporary, size), f"{operation} {register}, {self.temporary}"]
        return [f"{operation} {register}, #{piece}" for piece in (min(size, BYTE_MAX), size - BYTE_MAX) if piece > 0]

    def _branch_back(self, label: int, body: list[str]) -> list[str]:
        if len(body) <= BRANCH_REACH:
            return [f"bne {label}b"]
        done = self.label()
        return [f"beq {done}f", f"b {label}b", f"{done}:"]
