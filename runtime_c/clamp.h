#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"

static ALWAYS_INLINE int32_t clamp(int32_t value, int32_t low, int32_t high)
{
#if defined(__GNUC__) && defined(__riscv) && !defined(__riscv_zbb) && !defined(__OPTIMIZE_SIZE__)
    /* With no conditional move, one branch that is not taken is the quickest way for a value in range. */
    int32_t result = value;
    if (__builtin_expect(((uint32_t)value - (uint32_t)low) > ((uint32_t)high - (uint32_t)low), 0)) {
        const int32_t below = ((low <= 0) && (high >= 0)) ? (value >> 31) : -(int32_t)(value < low);
        result = high ^ (below & (high ^ low));
    }
    return result;
#else
    const int32_t raised = (value < low) ? low : value;
    return (raised > high) ? high : raised;
#endif
}
