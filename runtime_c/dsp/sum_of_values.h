#pragma once
#include <stdint.h>

/* Modulo 2^32. `values` need not be aligned to the word. */
static LAYER_CODE uint32_t sum_of_values(const int16_t *values, int count)
{
    uint32_t sum = 0;
    for (; count >= 4; count -= 4, values += 4) {
        uint32_t first, second;
        __builtin_memcpy(&first, values, sizeof first);
        __builtin_memcpy(&second, values + 2, sizeof second);
        __asm__("smlad %0, %1, %3, %0; smlad %0, %2, %3, %0" : "+&r"(sum) : "r"(first), "r"(second), "r"(0x00010001));
    }
    while (count > 0) sum += (uint32_t)values[--count];
    return sum;
}
