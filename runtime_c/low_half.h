#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"

/* Of a word that holds two weights. Arm and Xtensa cores multiply by a half without unpacking it. */
static ALWAYS_INLINE int16_t low_half(int32_t pair) { return (int16_t)pair; }
