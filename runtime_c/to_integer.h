#pragma once
#include <stdint.h>

/* The nearest integer in [low, high]. Ties round away from zero, and NaN becomes 0. */
static inline int32_t to_integer(float value, int32_t low, int32_t high)
{
    if (value >= (float)high) return high;
    if (value <= (float)low) return low;
    if (!(value < (float)high)) return 0;
    const int32_t whole = (int32_t)value;
    const float rest = value - (float)whole;
    return whole + (rest >= 0.5f) - (rest <= -0.5f);
}
