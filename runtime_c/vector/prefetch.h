#pragma once
#include <stdint.h>
#include "LANE_CODE.h"

/* Only a hint, so the address may lie beyond the constants. */
static LANE_CODE void prefetch(uintptr_t address)
{
#ifdef __GNUC__
    __builtin_prefetch((const void *)address, 0, 2);
#else
    (void)address;
#endif
}
