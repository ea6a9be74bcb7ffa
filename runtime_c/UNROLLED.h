#pragma once

/* Stands before a short loop. On a microcontroller, the branch and the pointers would take a third of each trip. */
#if defined(__GNUC__) && (__GNUC__ >= 8) && !defined(__OPTIMIZE_SIZE__) && (defined(__riscv) || defined(__thumb__))
#define UNROLLED _Pragma("GCC unroll 4")
#else
#define UNROLLED
#endif
