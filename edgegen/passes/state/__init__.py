"""Takes hand-written state apart, into a tensor for each thing that it holds.

Exporters pack delay lines and recurrent states into few tensors, and slice, transpose and join all of those at each
call. `labels` traces which element of which tensor each one holds, and how many calls ago it was computed. `unpacking`
gives each such tensor a state of its own, and so its own scale, and has the readers pick from that with few copies.
"""

from edgegen.passes.state.unpacking import Unpacked, unpack_state
