#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"
#include "thumb/long_product.h"
#include "wide_t.h"

/* The squared magnitude of a complex number. */
static ALWAYS_INLINE uint64_t long_square(const wide_t *parts)
{
    const int64_t square = long_product(parts[0], parts[0]) + long_product(parts[1], parts[1]);
    return (uint64_t)square;
}
