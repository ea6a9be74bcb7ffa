#pragma once
#include <stdint.h>

/* The nearest integer in [low, high]. Ties round away from zero, and NaN becomes `if_nan`. */
static inline int32_t to_integer(float value, int32_t low, int32_t high, int32_t if_nan)
{
    int32_t result;
    if (value >= (float)high) {
        result = high;
    } else if (value <= (float)low) {
        result = low;
    } else if (value < (float)high) {
        const int32_t whole = (int32_t)value;
        const float rest = value - (float)whole;
        result = whole + ((rest >= 0.5f) ? 1 : 0) - ((rest <= -0.5f) ? 1 : 0);
    } else { /* NaN */
        result = if_nan;
    }
    return result;
}
