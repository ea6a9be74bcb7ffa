#pragma once
#include <stdint.h>
#include "../ALWAYS_INLINE.h"

/* ARMv6-M has no 64-bit multiplication, and the compiler's routine for it is several times slower than this. */
static ALWAYS_INLINE int64_t long_product(int32_t a, int32_t b)
{
#if defined(__thumb__) && !defined(__thumb2__)
    const int32_t a_low = a & 0xFFFF, a_high = a >> 16, b_low = b & 0xFFFF, b_high = b >> 16;
    const uint32_t low = (uint32_t)a_low * (uint32_t)b_low;
    const int32_t first = a_high * b_low + (int32_t)(low >> 16), second = a_low * b_high + (first & 0xFFFF);
    const int32_t high = a_high * b_high + (first >> 16) + (second >> 16);
    return (int64_t)((uint64_t)(uint32_t)high << 32 | (uint32_t)a * (uint32_t)b);
#else
    return (int64_t)a * b;
#endif
}
