#pragma once
#include "../ALWAYS_INLINE.h"

/* A tile stays in registers only if its functions are inlined and its loops unrolled. */
#ifdef __GNUC__
#define LANE_CODE ALWAYS_INLINE __attribute__((unused))
#else
#define LANE_CODE ALWAYS_INLINE
#endif
#if defined(__clang__) && defined(__OPTIMIZE__)
#define FULLY_UNROLLED _Pragma("clang loop unroll(full)")
#elif defined(__GNUC__) && __GNUC__ >= 8 && defined(__OPTIMIZE__)
#define FULLY_UNROLLED _Pragma("GCC unroll 8")
#else
#define FULLY_UNROLLED
#endif
