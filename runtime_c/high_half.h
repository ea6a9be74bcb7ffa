#pragma once
#include <stdint.h>
#include "ALWAYS_INLINE.h"

static ALWAYS_INLINE int16_t high_half(int32_t pair) { return (int16_t)((uint32_t)pair >> 16); }
