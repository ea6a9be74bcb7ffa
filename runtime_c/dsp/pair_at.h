#pragma once
#include <stdint.h>
#include "../ALWAYS_INLINE.h"

/* Two channels in one word, the first in its low half. `values` is aligned to the word. */
static ALWAYS_INLINE int32_t pair_at(const int16_t *values)
{
    int32_t pair;
    __builtin_memcpy(&pair, __builtin_assume_aligned(values, 4), sizeof pair);
    return pair;
}
