#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"
#include "clamp.h"

/* A negative index counts from the end, and one that is out of range becomes the nearest that is not. */
static ALWAYS_INLINE int32_t index_within(int32_t index, int32_t length)
{
    return clamp((index >= 0) ? index : (index + length), 0, length - 1);
}
