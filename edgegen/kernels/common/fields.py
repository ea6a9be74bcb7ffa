"""How codes lie in flash for a layer that unpacks them in registers.

A block is a few filters. Its codes are *fields* of *cells*, which are halfwords or bytes. The cells of `lanes`
neighbouring terms lie side by side, so that one shift and one mask bring out one filter's codes for all those terms.
With 4 bits, four filters and two lanes, the first word holds:

    upper half: f3 f2 f1 f0 of term 1        lower half: f3 f2 f1 f0 of term 0

The `lanes` terms are one *step*. A width that would leave more than a bit of each cell unused has its fields run on
from one cell into the next. A *round* is the fewest steps that fill whole cells.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

import numpy as np

from edgegen.graph import Array

MOST_FIELDS = 40  # in a round, so that its code fits an inner loop


class Field(NamedTuple):
    step: int
    filter: int
    cell: int
    shift: int
    carried: int  # how many of its bits, the upper ones, lie at the bottom of the next cell


@dataclass(frozen=True)
class FieldLayout:
    bits: int
    filters: int  # of a block
    lanes: int
    cell_bits: int = 16

    @staticmethod
    def best(bits: int, filters: int, widest: int, lanes: int, cell_bits: int = 16) -> FieldLayout:
        """A wide block loads each input for more filters, but the last block is filled up with zeros."""
        layouts = (FieldLayout(bits, width, lanes, cell_bits) for width in range(1, widest + 1))
        return min(
            (each for each in layouts if each.filters * each.round_steps <= MOST_FIELDS),
            key=lambda each: (filters + -filters % each.filters) * (1 + 1 / each.filters + 0.1 * (not each.is_stacked)),
        )

    @property
    def fields_a_cell(self) -> int:
        """0 if fields run on from cell to cell."""
        return self.cell_bits // self.bits if self.cell_bits % self.bits <= 1 else 0

    @property
    def round_steps(self) -> int:
        if self.fields_a_cell:
            return self.fields_a_cell // gcd(self.fields_a_cell, self.filters)
        return self.cell_bits // gcd(self.cell_bits, self.filters * self.bits)

    @property
    def round_terms(self) -> int:
        return self.round_steps * self.lanes

    @property
    def is_stacked(self) -> bool:
        """Whether each filter always has the same neighbours in its cell. Then a field needs no mask.

        A cell shifted down to one filter's field also has the fields above it. Their share of the sum is the next
        filter's own unmasked sum, shifted up by `bits`, and is taken out at the end. This wraps around, and is exact.
        """
        return self.fields_a_cell > 0 and self.round_steps == 1

    @property
    def stacked_filters(self) -> list[int]:
        """Those that have the next filter above them in their cell."""
        return [each for each in range(self.filters) if self.is_stacked and (each + 1) % self.fields_a_cell]

    def fields(self, terms: int) -> list[Field]:
        """Of so many terms from the start of a round."""
        fields = []
        for index in range(-(-terms // self.lanes) * self.filters):
            if self.fields_a_cell:
                cell, shift = index // self.fields_a_cell, index % self.fields_a_cell * self.bits
            else:
                cell, shift = divmod(index * self.bits, self.cell_bits)
            fields.append(Field(*divmod(index, self.filters), cell, shift, max(shift + self.bits - self.cell_bits, 0)))
        return fields

    def cells(self, terms: int) -> int:
        """In each lane."""
        last = self.fields(terms)[-1]
        return last.cell + 1 + bool(last.carried)

    def packed(self, codes: Array) -> Array:
        """From [filters, terms] to [blocks, cells, lanes]."""
        padded = np.pad(codes, ((0, -len(codes) % self.filters), (0, -codes.shape[1] % self.lanes)))
        by_step = padded.reshape(len(padded) // self.filters, self.filters, -1, self.lanes).astype(np.uint32)
        cells = np.zeros((len(by_step), self.cells(codes.shape[1]) + 1, self.lanes), np.uint32)
        for field in self.fields(codes.shape[1]):
            placed = by_step[:, field.filter, field.step] << field.shift
            cells[:, field.cell] |= placed & (1 << self.cell_bits) - 1
            cells[:, field.cell + 1] |= placed >> self.cell_bits
        return cells[:, :-1].astype(f"<u{self.cell_bits // 8}")

    def most_trip_terms(self, most_fields: int) -> int:
        """In a trip of an inner loop, which takes whole rounds."""
        return max(most_fields // (self.round_steps * self.filters), 1) * self.round_terms
