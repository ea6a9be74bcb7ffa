#pragma once

/* A dense layer's tile uses each weight once. On RISC-V a load that is used at once waits a cycle, and this tile leaves
 * registers free. So gcc may move its loads ahead, as far as those go. */
#if defined(__GNUC__) && (__GNUC__ >= 8) && !defined(__clang__) && defined(__OPTIMIZE__) && defined(__riscv)
#define DENSE_TILE_CODE __attribute__((optimize("sched-pressure", "no-predictive-commoning", "ira-region=mixed")))
#else
#define DENSE_TILE_CODE TILE_CODE
#endif
