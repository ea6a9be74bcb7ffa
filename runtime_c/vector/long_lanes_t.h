#pragma once
#include "plain_lanes.h"

/* Sums beyond 32 bits: upper * 2^split + lower, for a `split` of the layer's. */
typedef struct {
    lanes_t upper, lower;
} long_lanes_t;
