#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"

/* A word holds two weights. Arm and Xtensa cores multiply by either half without unpacking it. */
static ALWAYS_INLINE int16_t low_half(int32_t pair) { return (int16_t)pair; }
