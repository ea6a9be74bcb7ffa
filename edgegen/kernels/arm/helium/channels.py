"""The frame of every kernel in which each channel of the result comes from the same channel of a window."""

from abc import ABC, abstractmethod

from edgegen.graph import Format
from edgegen.kernels.arm.helium.assembler import LANES, UNROLLED_INSTRUCTIONS, HeliumAssembler
from edgegen.kernels.arm.lines import Line, Routine
from edgegen.kernels.arm.operands import on_stack
from edgegen.kernels.common.kernel import Code

X, Y, WINDOW = "r0", "r1", "r2"
COUNTERS = ("r11", "r10", "r9")


class ByChannel(ABC):
    """A vector holds `lanes` channels of one pixel. The result is left in q0."""

    lanes = LANES
    tap_instructions = 2

    def __init__(self, line: Line, channels: int, x: Format, result: Format) -> None:
        self.line, self.channels, self.x, self.result = line, channels, x, result
        self.asm = HeliumAssembler(line.parameters, counters=COUNTERS)
        self.has_loops = False  # over the taps of the vector that is being written

    def prepare(self) -> None:  # noqa: B027
        """Once in a call."""

    def start_pixel(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def tap(self) -> None:
        """Takes in the input that is in q2."""

    def end_row(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def finish(self, *, masked: bool) -> None: ...

    def routine(self, stem: str, summary: str) -> Routine:
        return Routine(self.function(stem, summary), loop_bytes=self.asm.longest_inner_loop)

    def function(self, stem: str, summary: str) -> Code:
        asm, line, (vectors, rest) = self.asm, self.line, divmod(self.channels, self.lanes)
        covered = self.channels + -self.channels % self.lanes
        asm("ldr", self._window, on_stack("x"))
        asm("ldr", Y, on_stack("y"))
        self.prepare()
        if rest:
            asm.mask(range(rest), self.lanes)
        with asm.repeat(line.pixels):
            self.start_pixel()
            if vectors:
                with asm.repeat(vectors):
                    self._vector(masked=False)
            if rest:
                self._vector(masked=True)
            asm.advance(self._window, line.x_step - covered * self.x.item_bytes)
            asm.advance(Y, line.y_step - covered * self.result.item_bytes)
        return asm.function(f"{stem}_1x{self.lanes}", summary)

    @property
    def _window(self) -> str:
        """The register that keeps the window's start. The inputs' own does, if it can be wound back."""
        return X if isinstance(self.line.rows, int) else WINDOW

    def _vector(self, *, masked: bool) -> None:
        asm, line, columns = self.asm, self.line, len(self.line.columns)
        load_instructions = 2 if masked else 1
        read = self.lanes * self.x.item_bytes
        most = max(1, int(UNROLLED_INSTRUCTIONS * line.unrolling) // (self.tap_instructions + load_instructions))

        def taps(count: int) -> None:
            for _ in range(count):
                asm.load("q2", X, self.x.dtype, self.lanes, masked=masked)
                asm.advance(X, line.column_step - read)
                self.tap()

        def rows(count: int) -> None:
            for _ in range(count):
                asm.unrolled(columns, most, taps)
                asm.advance(X, line.row_step - columns * line.column_step)
                self.end_row()

        self.has_loops = not isinstance(line.rows, int) or line.rows * columns > most
        self.start()
        if isinstance(line.rows, int):
            asm.unrolled(line.rows, max(most // columns, 1), rows)
            asm.advance(X, read - line.rows * line.row_step)
        else:
            asm("mov", X, WINDOW)
            asm.advance(WINDOW, read)
            with asm.repeat(line.rows):
                rows(1)
        self.finish(masked=masked)
        asm.store("q0", Y, self.result.dtype, self.lanes, masked=masked)
