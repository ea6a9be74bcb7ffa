#pragma once
#include <arm_neon.h>
#include <stdint.h>
#include <string.h>
#include "LANE_CODE.h"

/* NEON. The sums take half of the registers: 32 on AArch64, and 16 otherwise. */
#ifdef __aarch64__
enum { LANES = 4, TILE_PIXELS = 4, TILE_VECTORS = 4 };
#else
enum { LANES = 4, TILE_PIXELS = 4, TILE_VECTORS = 2 };
#endif
typedef int32x4_t lanes_t;
typedef struct {
    int16x4_t first, second;
} pairs_t;

static LANE_CODE lanes_t in_every_lane(int32_t value)
{
    return vdupq_n_s32(value);
}

static LANE_CODE lanes_t load_lanes(const int16_t *values)
{
    return vmovl_s16(vld1_s16(values));
}

static LANE_CODE void store_lanes(int16_t *target, lanes_t values, int16_t low, int16_t high)
{
    vst1_s16(target, vmin_s16(vmax_s16(vqmovn_s32(values), vdup_n_s16(low)), vdup_n_s16(high)));
}

static LANE_CODE lanes_t larger_lanes(lanes_t a, lanes_t b)
{
    return vmaxq_s32(a, b);
}

static LANE_CODE lanes_t add_products(lanes_t sums, const int16_t *a, const int16_t *b)
{
    return vmlal_s16(sums, vld1_s16(a), vld1_s16(b));
}

/* Narrowing does what vld2 would, without tying the compiler to neighbouring registers. */
static LANE_CODE pairs_t parted(int16x8_t weights)
{
    const int32x4_t both = vreinterpretq_s32_s16(weights);
    const pairs_t pairs = {vmovn_s32(both), vshrn_n_s32(both, 16)};
    return pairs;
}

static LANE_CODE pairs_t int8_pairs(const int8_t *weights)
{
    return parted(vmovl_s8(vld1_s8(weights)));
}

static LANE_CODE pairs_t int16_pairs(const void *weights)
{
    return parted(vld1q_s16((const int16_t *)weights));
}

static LANE_CODE pairs_t uint8_pairs(const uint8_t *bytes)
{
    return int16_pairs(bytes);
}

static LANE_CODE lanes_t add_pairs(lanes_t sums, pairs_t weights, const int16_t *inputs)
{
    uint32_t both;
    memcpy(&both, inputs, sizeof both);
    const int16x4_t x = vcreate_s16(both);
    return vmlal_lane_s16(vmlal_lane_s16(sums, weights.first, x, 0), weights.second, x, 1);
}
