#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"
#include "bit_length.h"

/* A square root, to 16 significant bits and below 2^30.
 * `roots` has those of 2^30 to 2^32 in steps of 2^24, less the first of them. */
static ALWAYS_INLINE int32_t long_root(uint64_t power, const uint16_t *roots)
{
    uint32_t upper = (uint32_t)(power >> 32), lower = (uint32_t)power;
    int halvings = 0;
    if (upper >> 28) {
        upper = 0x0FFFFFFF;
        lower = 0xFFFFFFFF;
    }
    if (!upper) {
        if (!lower) {
            return 0;
        }
        upper = lower;
        lower = 0;
        halvings = 16;
    }
    const int spare_bits = (32 - bit_length(upper)) & 30;
    upper = upper << spare_bits | lower >> 1 >> (31 - spare_bits);
    halvings += spare_bits / 2 - 1;
    const uint16_t *const knot = &roots[(upper >> 24) - 64];
    const uint32_t root = ((knot[0] + 0x8000u) << 15) + (uint32_t)(knot[1] - knot[0]) * (upper >> 9 & 0x7FFF);
    return (int32_t)(((root >> (halvings - 1)) + 1) >> 1);
}
