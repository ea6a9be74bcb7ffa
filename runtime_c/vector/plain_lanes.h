#pragma once
#include <stdint.h>
#include "LANE_CODE.h"

/* The kernels work on LANES channels at once, through C's operators on lanes_t and through these functions.
 * Plain C has one lane. A tile of a convolution holds the sums of TILE_PIXELS by TILE_VECTORS * LANES filters. */
enum { LANES = 1, TILE_PIXELS = 3, TILE_VECTORS = 4 };
typedef int32_t lanes_t;
typedef struct {
    int32_t first, second;
} pairs_t; /* two consecutive weights of each lane's filter */

static LANE_CODE lanes_t in_every_lane(int32_t value)
{
    return value;
}

static LANE_CODE lanes_t load_lanes(const int16_t *values)
{
    return *values;
}

static LANE_CODE void store_lanes(int16_t *target, lanes_t values, int16_t low, int16_t high)
{
    *target = (int16_t)(values < low ? low : values > high ? high : values);
}

/* For values that fit int16. */
static LANE_CODE lanes_t larger_lanes(lanes_t a, lanes_t b)
{
    return a > b ? a : b;
}

static LANE_CODE lanes_t add_products(lanes_t sums, const int16_t *a, const int16_t *b)
{
    return sums + *a * *b;
}

static LANE_CODE pairs_t int8_pairs(const int8_t *weights)
{
    const pairs_t pairs = {weights[0], weights[1]};
    return pairs;
}

static LANE_CODE pairs_t int16_pairs(const int16_t *weights)
{
    const pairs_t pairs = {weights[0], weights[1]};
    return pairs;
}

/* From the bytes of int16 weights, the low one first. */
static LANE_CODE pairs_t uint8_pairs(const uint8_t *bytes)
{
    const pairs_t pairs = {(int16_t)(bytes[0] | bytes[1] << 8), (int16_t)(bytes[2] | bytes[3] << 8)};
    return pairs;
}

/* Every lane takes the same two inputs. */
static LANE_CODE lanes_t add_pairs(lanes_t sums, pairs_t weights, const int16_t *inputs)
{
    return sums + weights.first * inputs[0] + weights.second * inputs[1];
}
