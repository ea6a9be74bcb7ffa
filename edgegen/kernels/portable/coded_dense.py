"""The sums of a dense layer's codes, in plain C: see `kernels/common/dense.py`."""

from functools import partial

from edgegen.kernels.common import dense
from edgegen.kernels.common.fields import Field, FieldLayout
from edgegen.kernels.common.kernel import Code, Kernel, Layer, shared_function

WIDEST, MOST_FIELDS = 8, 32  # filters in a block, and products in a trip


def coded_dense(layer: Layer) -> Kernel | None:
    return dense.coded_dense(layer, partial(FieldLayout.best, widest=WIDEST, lanes=1), _sums)


def _sums(layout: FieldLayout, terms: int) -> Code:
    size = layout.most_trip_terms(MOST_FIELDS)
    trips = terms // size
    return shared_function(
        f"portable_sums_of_{layout.bits}_bits",
        "kernels/code_sums.c",
        layout=layout,
        terms=terms,
        size=size,
        trips=trips,
        trip=_lines(layout, size),
        rest=_lines(layout, terms - trips * size),
    )


def _lines(layout: FieldLayout, terms: int) -> list[str]:
    lines = []
    for field in layout.fields(terms):
        if field.filter == 0:
            lines.append(f"const uint32_t input{field.step} = (uint32_t)in[{field.step}];")
        lines.append(f"sum{field.filter} += {_code(layout, field)} * input{field.step};")
    return [*lines, f"cell += {layout.cells(terms)};"] if terms else []


def _code(layout: FieldLayout, field: Field) -> str:
    code = f"(uint32_t)cell[{field.cell}]"
    if field.carried:
        code = f"({code} | ((uint32_t)cell[{field.cell + 1}] << {layout.cell_bits}))"
    if field.shift:
        code = f"({code} >> {field.shift})"
    return code if layout.is_stacked else f"({code} & {(1 << layout.bits) - 1:#x}u)"
