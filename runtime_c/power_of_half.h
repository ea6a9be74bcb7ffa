#pragma once
#include <stdint.h>

/* 2^-t with 15 fraction bits, for t with 14. `powers` holds 2^-(i/64) with 16, for i up to 64. */
static inline uint32_t power_of_half(uint32_t t, const uint16_t *powers)
{
    const uint16_t *const knot = &powers[t >> 8 & 63];
    const uint32_t power = knot[0] - ((uint32_t)(knot[0] - knot[1]) * (t & 255) >> 8);
    const uint32_t halvings = t >> 14 < 17 ? t >> 14 : 17;
    const uint32_t result = (power + ((uint32_t)1 << halvings)) >> (halvings + 1);
    return result < 32767 ? result : 32767;
}
