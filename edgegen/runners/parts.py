"""Models of microcontrollers that people buy: a core behind a flash memory and its caches.

The geometry is from ST's reference manuals and Raspberry Pi's data sheets. `runtime_c/emulator/flash.h` simulates it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Part:
    core: str
    read_bytes: int  # that the flash delivers at once
    wait_states: int  # of a read that misses the cache
    line_bytes: int
    code_lines: int
    data_lines: int = 0  # 0 where the code's cache holds data too
    ways: int = 0  # 0 where a line may lie anywhere in its cache
    prefetches_code: bool = False
    switch_cycles: int = 0  # for a load from flash straight after one from RAM, or the other way round


PARTS = {
    "stm32l4": Part(
        "cortex-m4", 8, wait_states=5, line_bytes=32, code_lines=32, data_lines=8, prefetches_code=True, switch_cycles=1
    ),
    "stm32f4": Part(
        "cortex-m4",
        16,
        wait_states=5,
        line_bytes=16,
        code_lines=64,
        data_lines=8,
        prefetches_code=True,
        switch_cycles=1,
    ),
    "rp2040": Part("cortex-m0", 8, wait_states=50, line_bytes=8, code_lines=2048, ways=2),
    "rp2350": Part("cortex-m33", 8, wait_states=50, line_bytes=8, code_lines=2048, ways=2),
}
