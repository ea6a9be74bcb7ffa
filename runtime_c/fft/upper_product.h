#pragma once
#include <stdint.h>
#include "../ALWAYS_INLINE.h"

/* x * factor >> 16, for a factor of 16 bits. Some cores have no long multiplication, or a slow one. */
static ALWAYS_INLINE int32_t upper_product(int32_t x, int32_t factor)
{
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP)
    int32_t product;
    __asm__("smulwb %0, %1, %2" : "=r"(product) : "r"(x), "r"(factor));
    return product;
#elif defined(__thumb__) && !defined(__thumb2__)
    return ((x >> 16) * factor) + (((x & 0xFFFF) * factor) >> 16);
#else
    const int32_t scaled = factor * 65536;
    return (int32_t)(((int64_t)x * scaled) >> 32);
#endif
}
