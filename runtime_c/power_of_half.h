#pragma once
#include <stdint.h>

/* Gives 2^-t with 15 fraction bits, where t has 14 fraction bits.
 * It interpolates in `powers`, which holds 2^-(i/64) with 16 fraction bits, for i from 0 to 64. */
static inline uint32_t power_of_half(uint32_t t, const uint16_t *powers)
{
    const uint16_t *const knot = &powers[(t >> 8) & 63u];
    const uint32_t start = knot[0];
    const uint32_t power = start - (((start - knot[1]) * (t & 255u)) >> 8);
    const uint32_t whole = t >> 14;
    const uint32_t halvings = (whole < 17u) ? whole : 17u;
    const uint32_t result = (power + ((uint32_t)1 << halvings)) >> (halvings + 1u);
    return (result < 32767u) ? result : 32767u;
}
