#pragma once
#include <stdint.h>
#include "../ALWAYS_INLINE.h"
#include "complex_t.h"
#include "upper_product.h"

/* Half of (re + i im) times a twiddle factor, whose parts have 15 fraction bits. */
static ALWAYS_INLINE complex_t half_product(int32_t re, int32_t im, const int16_t *twiddle)
{
    const complex_t product = {
        upper_product(re, twiddle[0]) - upper_product(im, twiddle[1]),
        upper_product(im, twiddle[0]) + upper_product(re, twiddle[1]),
    };
    return product;
}
