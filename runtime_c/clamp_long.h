#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"

static ALWAYS_INLINE int32_t clamp_long(int64_t value, int32_t low, int32_t high)
{
    return (value < low) ? low : ((value > high) ? high : (int32_t)value);
}
