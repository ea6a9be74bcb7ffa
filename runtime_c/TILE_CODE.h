#pragma once

/* A tile is a group of results that are summed together, and its sums fill the registers. gcc would spill them if it
 * moved products ahead of their additions, kept inputs for the later trips that read them again, or allocated
 * registers with no regard to loops, as it does at -Os. On RISC-V, renaming lets a load move away from its use. */
#if !defined(__GNUC__) || (__GNUC__ < 8) || defined(__clang__) || !defined(__OPTIMIZE__)
#define TILE_CODE
#elif defined(__riscv)
#define TILE_CODE \
    __attribute__((optimize("no-schedule-insns", "no-predictive-commoning", "ira-region=mixed", "rename-registers")))
#else
#define TILE_CODE __attribute__((optimize("no-schedule-insns", "no-predictive-commoning", "ira-region=mixed")))
#endif
