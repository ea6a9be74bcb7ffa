#pragma once
#include <string.h>
#include "plain_lanes.h"

static LANE_CODE void store_some(int16_t *target, int count, lanes_t values, int16_t low, int16_t high)
{
    int16_t spare[LANES];
    store_lanes(count == LANES ? target : spare, values, low, high);
    if (count != LANES) memcpy(target, spare, (size_t)count * sizeof *spare);
}
