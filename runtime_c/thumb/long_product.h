#pragma once
#include <stdint.h>
#include "../ALWAYS_INLINE.h"

/* ARMv6-M has no 64-bit multiplication, and the compiler would call a slow routine for one. */
static ALWAYS_INLINE int64_t long_product(int64_t a, int32_t b)
{
#if defined(__thumb__) && !defined(__thumb2__)
    const int32_t word = (int32_t)a, beyond = (int32_t)((a - word) >> 32);
    const int32_t a_low = word & 0xFFFF, a_high = word >> 16, b_low = b & 0xFFFF, b_high = b >> 16;
    const int32_t first = a_high * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
    const int32_t second = a_low * b_high + (first & 0xFFFF);
    const uint32_t high = (uint32_t)(a_high * b_high + (first >> 16) + (second >> 16)) + (uint32_t)beyond * (uint32_t)b;
    return (int64_t)((uint64_t)high << 32 | (uint32_t)word * (uint32_t)b);
#else
    return a * b;
#endif
}
