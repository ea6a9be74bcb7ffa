#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"
#include "bit_length.h"

/* A square root, to 16 significant bits and below 2^30.
 * `roots` has those of 2^30 to 2^32 in steps of 2^24, less the first of them. */
static ALWAYS_INLINE int32_t long_root(uint64_t power, const uint16_t *roots)
{
    uint32_t upper = (uint32_t)(power >> 32);
    uint32_t lower = (uint32_t)power;
    uint32_t halvings = 0u;
    uint32_t result = 0u;
    if ((upper >> 28) != 0u) {
        upper = 0x0FFFFFFFu;
        lower = 0xFFFFFFFFu;
    }
    if (upper == 0u) {
        upper = lower;
        lower = 0u;
        halvings = 16u;
    }
    if (upper != 0u) {
        const uint32_t spare_bits = (32u - (uint32_t)bit_length(upper)) & 30u;
        upper = (upper << spare_bits) | ((lower >> 1) >> (31u - spare_bits));
        halvings = (halvings + (spare_bits / 2u)) - 1u;
        const uint16_t *const knot = &roots[(upper >> 24) - 64u];
        const uint32_t start = knot[0];
        const uint32_t root = ((start + 0x8000u) << 15) + ((knot[1] - start) * ((upper >> 9) & 0x7FFFu));
        result = ((root >> (halvings - 1u)) + 1u) >> 1;
    }
    return (int32_t)result;
}
