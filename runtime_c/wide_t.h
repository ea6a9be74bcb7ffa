#pragma once
#include <stdint.h>

/* An int32 in the arena, whose bytes hold int16 values at other times. */
#ifdef __GNUC__
typedef int32_t __attribute__((may_alias)) wide_t;
#else /* Turn this compiler's type-based alias analysis off for this file. */
typedef int32_t wide_t;
#endif
