#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"

static ALWAYS_INLINE int bit_length(uint32_t value)
{
#if defined(__GNUC__) && defined(__ARM_FEATURE_CLZ)
    return (value != 0u) ? (32 - __builtin_clz(value)) : 0;
#else
    uint32_t rest = value;
    int length = 0;
    for (int step = 16; step > 0; step /= 2) {
        if ((rest >> step) != 0u) {
            rest >>= step;
            length += step;
        }
    }
    return length + (int)rest;
#endif
}
