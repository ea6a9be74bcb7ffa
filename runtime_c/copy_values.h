#pragma once
#include <stdint.h>
#include <string.h>
#include "ALWAYS_INLINE.h"
#include "UNROLLED.h"

/* A compiler turns a short memcpy into a few moves of words, but only on a core that can load unaligned ones. On any
 * other it calls the library, which on RISC-V moves a byte at a time. */
static ALWAYS_INLINE void copy_values(int16_t *to, const int16_t *from, int count)
{
#if defined(__riscv) || (defined(__thumb__) && !defined(__ARM_FEATURE_UNALIGNED))
    UNROLLED
    for (int i = 0; i < count; i++) {
        to[i] = from[i];
    }
#else
    (void)memcpy(to, from, (size_t)count * sizeof *to);
#endif
}
