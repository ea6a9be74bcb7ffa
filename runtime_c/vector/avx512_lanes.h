#pragma once
#include <immintrin.h>
#include <stdint.h>
#include <string.h>
#include "LANE_CODE.h"

/* AVX-512 with VNNI. The 32 registers hold 24 sums, 4 vectors of weights and the inputs. */
enum { LANES = 16, TILE_PIXELS = 6, TILE_VECTORS = 4 };
typedef int32_t lanes_t __attribute__((vector_size(64)));
typedef __m512i pairs_t;

static LANE_CODE __m256i load_half(const void *values)
{
    return _mm256_loadu_si256((const __m256i *)values);
}

static LANE_CODE lanes_t in_every_lane(int32_t value)
{
    return (lanes_t)_mm512_set1_epi32(value);
}

static LANE_CODE lanes_t load_lanes(const int16_t *values)
{
    return (lanes_t)_mm512_cvtepi16_epi32(load_half(values));
}

static LANE_CODE void store_lanes(int16_t *target, lanes_t values, int16_t low, int16_t high)
{
    const __m256i narrow = _mm512_cvtsepi32_epi16((__m512i)values);
    const __m256i clamped = _mm256_min_epi16(_mm256_max_epi16(narrow, _mm256_set1_epi16(low)), _mm256_set1_epi16(high));
    memcpy(target, &clamped, sizeof clamped);
}

static LANE_CODE lanes_t larger_lanes(lanes_t a, lanes_t b)
{
    return (lanes_t)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

static LANE_CODE lanes_t add_dot(lanes_t sums, __m512i a, __m512i b)
{
    return (lanes_t)_mm512_dpwssd_epi32((__m512i)sums, a, b);
}

static LANE_CODE lanes_t add_products(lanes_t sums, const int16_t *a, const int16_t *b)
{
    return add_dot(sums, _mm512_cvtepu16_epi32(load_half(a)), _mm512_cvtepu16_epi32(load_half(b)));
}

static LANE_CODE pairs_t int8_pairs(const int8_t *weights)
{
    return _mm512_cvtepi8_epi16(load_half(weights));
}

static LANE_CODE pairs_t int16_pairs(const void *weights)
{
    return _mm512_loadu_si512(weights);
}

static LANE_CODE pairs_t uint8_pairs(const uint8_t *bytes)
{
    return int16_pairs(bytes);
}

static LANE_CODE lanes_t add_pairs(lanes_t sums, pairs_t weights, const int16_t *inputs)
{
    int32_t both;
    memcpy(&both, inputs, sizeof both);
    return add_dot(sums, weights, _mm512_set1_epi32(both));
}
