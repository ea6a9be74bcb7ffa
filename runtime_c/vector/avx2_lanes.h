#pragma once
#include <immintrin.h>
#include <stdint.h>
#include <string.h>
#include "LANE_CODE.h"

/* AVX2. The 16 registers hold 12 sums, 2 vectors of weights, the inputs and a product. */
enum { LANES = 8, TILE_PIXELS = 6, TILE_VECTORS = 2 };
typedef int32_t lanes_t __attribute__((vector_size(32)));
typedef __m256i pairs_t;

static LANE_CODE __m128i load_half(const void *values)
{
    return _mm_loadu_si128((const __m128i *)values);
}

static LANE_CODE lanes_t in_every_lane(int32_t value)
{
    return (lanes_t)_mm256_set1_epi32(value);
}

static LANE_CODE lanes_t load_lanes(const int16_t *values)
{
    return (lanes_t)_mm256_cvtepi16_epi32(load_half(values));
}

static LANE_CODE void store_lanes(int16_t *target, lanes_t values, int16_t low, int16_t high)
{
    const __m256i wide = (__m256i)values;
    const __m128i narrow = _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
    const __m128i clamped = _mm_min_epi16(_mm_max_epi16(narrow, _mm_set1_epi16(low)), _mm_set1_epi16(high));
    memcpy(target, &clamped, sizeof clamped);
}

static LANE_CODE lanes_t larger_lanes(lanes_t a, lanes_t b)
{
    return (lanes_t)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

/* The empty assembly keeps the compiler from putting off the addition, and spilling the products meanwhile. */
static LANE_CODE lanes_t add_dot(lanes_t sums, __m256i a, __m256i b)
{
    sums += (lanes_t)_mm256_madd_epi16(a, b);
    __asm__("" : "+x"(sums));
    return sums;
}

static LANE_CODE lanes_t add_products(lanes_t sums, const int16_t *a, const int16_t *b)
{
    return add_dot(sums, _mm256_cvtepu16_epi32(load_half(a)), _mm256_cvtepu16_epi32(load_half(b)));
}

static LANE_CODE pairs_t int8_pairs(const int8_t *weights)
{
    return _mm256_cvtepi8_epi16(load_half(weights));
}

static LANE_CODE pairs_t int16_pairs(const void *weights)
{
    return _mm256_loadu_si256((const __m256i *)weights);
}

static LANE_CODE pairs_t uint8_pairs(const uint8_t *bytes)
{
    return int16_pairs(bytes);
}

static LANE_CODE lanes_t add_pairs(lanes_t sums, pairs_t weights, const int16_t *inputs)
{
    int32_t both;
    memcpy(&both, inputs, sizeof both);
    return add_dot(sums, weights, _mm256_set1_epi32(both));
}
