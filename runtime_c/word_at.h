#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"

/* Four bytes, the lowest first. Compilers make this one load on a core that allows unaligned ones. */
static ALWAYS_INLINE uint32_t word_at(const uint8_t *bytes)
{
    return (uint32_t)bytes[0] | ((uint32_t)bytes[1] << 8) | ((uint32_t)bytes[2] << 16) | ((uint32_t)bytes[3] << 24);
}
