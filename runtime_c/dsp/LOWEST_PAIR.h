#pragma once
#include <stdint.h>

/* The least int16, in both halves of a word. */
#define LOWEST_PAIR (INT32_MIN + 0x8000)
