#pragma once
#include "long_lanes_t.h"

static LANE_CODE long_lanes_t add_part(long_lanes_t sums, lanes_t part, int split)
{
    sums.upper += part >> split;
    sums.lower += part & in_every_lane((1 << split) - 1);
    return sums;
}
