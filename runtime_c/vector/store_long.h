#pragma once
#include <string.h>
#include "long_lanes_t.h"

static LANE_CODE void store_long(int16_t *place, long_lanes_t sums)
{
    const lanes_t upper = sums.upper, lower = sums.lower;
    memcpy(place, &upper, sizeof upper);
    memcpy(place + 2 * LANES, &lower, sizeof lower);
#ifdef __GNUC__
    __asm__("" ::: "memory"); /* or the compiler keeps a copy of all such sums on the stack */
#endif
}
