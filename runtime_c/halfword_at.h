#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"

/* Two bytes, the lower first. They need not be aligned. */
static ALWAYS_INLINE uint32_t halfword_at(const uint8_t *bytes)
{
    return (uint32_t)bytes[0] | ((uint32_t)bytes[1] << 8);
}
