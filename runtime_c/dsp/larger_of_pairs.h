#pragma once
#include <stdint.h>
#include "../ALWAYS_INLINE.h"

/* The larger int16 in each half of the word. SEL reads the flags that SSUB16 sets, so the two are one statement. */
static ALWAYS_INLINE int32_t larger_of_pairs(int32_t a, int32_t b)
{
    int32_t difference;
    __asm__("ssub16 %1, %0, %2\n    sel %0, %0, %2" : "+r"(a), "=&r"(difference) : "r"(b) : "cc");
    return a;
}
