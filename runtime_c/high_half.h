#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"

static ALWAYS_INLINE int16_t high_half(int32_t pair)
{
    const uint32_t half = (uint32_t)pair >> 16;
    return (int16_t)half;
}
