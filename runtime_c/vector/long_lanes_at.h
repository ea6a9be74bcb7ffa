#pragma once
#include "lanes_at.h"
#include "long_lanes_t.h"

static LANE_CODE long_lanes_t long_lanes_at(const int16_t *place)
{
    const long_lanes_t sums = {lanes_at(place), lanes_at(place + 2 * LANES)};
    return sums;
}
