#pragma once
#include <string.h>
#include "plain_lanes.h"

/* LANES int32 values, at any alignment. */
static LANE_CODE lanes_t lanes_at(const void *values)
{
    lanes_t lanes;
    memcpy(&lanes, values, sizeof lanes);
    return lanes;
}
