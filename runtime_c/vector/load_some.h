#pragma once
#include "filled_lanes.h"

static LANE_CODE lanes_t load_some(const int16_t *values, int count)
{
    int16_t spare[LANES];
    return load_lanes(filled_lanes(values, count, spare));
}
