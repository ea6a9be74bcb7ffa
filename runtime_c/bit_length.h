#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"

static ALWAYS_INLINE int bit_length(uint32_t value)
{
#if defined(__GNUC__) && defined(__ARM_FEATURE_CLZ)
    return value ? 32 - __builtin_clz(value) : 0;
#else
    int length = 0;
    for (int step = 16; step > 0; step /= 2) {
        if (value >> step) {
            value >>= step;
            length += step;
        }
    }
    return length + (int)value;
#endif
}
