#pragma once

/* For a tile whose loads are written in their best order: makes gcc keep that order, and the sums in registers. */
#if defined(__GNUC__) && (__GNUC__ >= 8) && !defined(__clang__) && defined(__OPTIMIZE__)
#define ORDERED_TILE_CODE __attribute__((optimize("no-schedule-insns", "no-schedule-insns2", "ira-region=mixed")))
#else
#define ORDERED_TILE_CODE
#endif
