#pragma once
#include <stdint.h>
#include <string.h>
#include "../clamp.h"

/* Copies `size` values from the address `window`, where they begin at `start` of a signal of `length`.
 * Those outside the signal become zeros. */
static inline void copy_padded(int16_t *copy, uintptr_t window, int start, int size, int length)
{
    const size_t from = (size_t)clamp(-start, 0, size), to = (size_t)clamp(length - start, 0, size);
    memset(copy, 0, (size_t)size * sizeof *copy);
    memcpy(copy + from, (const void *)(window + from * sizeof *copy), (to - from) * sizeof *copy);
}
