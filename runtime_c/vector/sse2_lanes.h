#pragma once
#include <emmintrin.h>
#include <stdint.h>
#include <string.h>
#include "LANE_CODE.h"

/* SSE2, which a compiler for x86-64 assumes when it is given no -march. */
enum { LANES = 4, TILE_PIXELS = 3, TILE_VECTORS = 4 };
typedef int32_t lanes_t __attribute__((vector_size(16)));
typedef __m128i pairs_t;

static LANE_CODE __m128i load_half(const void *values)
{
    return _mm_loadl_epi64((const __m128i *)values);
}

static LANE_CODE lanes_t in_every_lane(int32_t value)
{
    return (lanes_t)_mm_set1_epi32(value);
}

static LANE_CODE lanes_t load_lanes(const int16_t *values)
{
    return (lanes_t)_mm_srai_epi32(_mm_unpacklo_epi16(load_half(values), load_half(values)), 16);
}

static LANE_CODE void store_lanes(int16_t *target, lanes_t values, int16_t low, int16_t high)
{
    const __m128i narrow = _mm_packs_epi32((__m128i)values, (__m128i)values);
    const __m128i clamped = _mm_min_epi16(_mm_max_epi16(narrow, _mm_set1_epi16(low)), _mm_set1_epi16(high));
    memcpy(target, &clamped, LANES * sizeof *target);
}

/* The upper halves are all sign, so the larger of each half makes the larger whole. */
static LANE_CODE lanes_t larger_lanes(lanes_t a, lanes_t b)
{
    return (lanes_t)_mm_max_epi16((__m128i)a, (__m128i)b);
}

static LANE_CODE lanes_t add_dot(lanes_t sums, __m128i a, __m128i b)
{
    sums += (lanes_t)_mm_madd_epi16(a, b);
    __asm__("" : "+x"(sums)); /* or the compiler puts off the addition, and spills the products */
    return sums;
}

static LANE_CODE lanes_t add_products(lanes_t sums, const int16_t *a, const int16_t *b)
{
    const __m128i zero = _mm_setzero_si128();
    return add_dot(sums, _mm_unpacklo_epi16(load_half(a), zero), _mm_unpacklo_epi16(load_half(b), zero));
}

static LANE_CODE pairs_t int8_pairs(const int8_t *weights)
{
    return _mm_srai_epi16(_mm_unpacklo_epi8(load_half(weights), load_half(weights)), 8);
}

static LANE_CODE pairs_t int16_pairs(const void *weights)
{
    return _mm_loadu_si128((const __m128i *)weights);
}

static LANE_CODE pairs_t uint8_pairs(const uint8_t *bytes)
{
    return int16_pairs(bytes);
}

static LANE_CODE lanes_t add_pairs(lanes_t sums, pairs_t weights, const int16_t *inputs)
{
    int32_t both;
    memcpy(&both, inputs, sizeof both);
    return add_dot(sums, weights, _mm_set1_epi32(both));
}
