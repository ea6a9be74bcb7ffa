#pragma once
#include <string.h>
#include "plain_lanes.h"

/* Where LANES values can be read, of which the first `count` are those at `values`. */
static LANE_CODE const int16_t *filled_lanes(const int16_t *values, int count, int16_t spare[LANES])
{
    if (count == LANES) return values;
    memset(spare, 0, LANES * sizeof *spare);
    memcpy(spare, values, (size_t)count * sizeof *spare);
    return spare;
}
