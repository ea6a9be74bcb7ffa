#pragma once
#include <stdint.h>
#include "../ALWAYS_INLINE.h"

/* `sum`, plus the product of the low halves and that of the high ones, in 32 bits. */
static ALWAYS_INLINE int32_t add_two_products(int32_t sum, int32_t a, int32_t b)
{
    __asm__("smlad %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
}
