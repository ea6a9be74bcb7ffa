"""How an operation reads its operands and writes its result. All scheduling is worked out from this declaration."""

from dataclasses import dataclass

from edgegen.graph.window import Window, WindowAxis

SAME_ROW = WindowAxis()


@dataclass(frozen=True)
class Access:
    """The defaults are always safe: every operand is read in full, and the result gets memory of its own.

    The rows of a tensor are the slices of its axis 1. A 3x3 convolution with a residual declares

        Access(windows=(WindowAxis(kernel=3), SAME_ROW), in_place=(1,))

    since a row of its result needs three rows of the image and one of the residual, which it may write over.
    """

    # For each operand, the rows that one row of the result needs, or None if it needs them all.
    # With no windows at all, the result can only be computed in one go.
    windows: tuple[WindowAxis | None, ...] | None = None
    # The axes along which an element of the result needs other positions of the operands than its own. None is all.
    mixes: tuple[int, ...] | None = None
    # How it slides over axes 1 and 2 of its first operand, if it does.
    window: Window | None = None
    # The operands that the result may lie exactly on, provided that they have its shape and size.
    in_place: tuple[int, ...] = ()
    # It takes the rows of its operand in order, and adds each to a result that is complete only after the last.
    accumulates: bool = False
    # Its operand is not in memory. It asks the caller for each row once, in order.
    asks_for_rows: bool = False
    # Set if the result already lies within the operand, starting at this element.
    view_offset: int | None = None
    # It can leave a gap after each pixel that it writes, and so write straight into a Concat of channels.
    strided_result: bool = False
    # Its kernels take one image, and are called once for each in a batch.
    per_image: bool = False
    # It reads a constant operand in its compact form, rather than repeated to the operand's full shape.
    broadcasts: bool = False

    @property
    def by_rows(self) -> bool:
        return self.windows is not None
