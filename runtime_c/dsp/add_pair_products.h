#pragma once
#include <stdint.h>
#include "../ALWAYS_INLINE.h"

/* `sum`, plus the product of the low halves and that of the high ones. */
static ALWAYS_INLINE int64_t add_pair_products(int64_t sum, int32_t a, int32_t b)
{
    __asm__("smlald %Q0, %R0, %1, %2" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
