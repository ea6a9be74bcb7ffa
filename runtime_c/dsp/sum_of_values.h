#pragma once
#include <stdint.h>

/* Modulo 2^32. `values` need not be aligned to the word. */
static LAYER_CODE uint32_t sum_of_values(const int16_t *values, int count)
{
    uint32_t sum = count % 2 ? (uint32_t)values[count - 1] : 0;
    for (const int16_t *const end = values + count / 2 * 2; values != end; values += 2) {
        uint32_t pair;
        __builtin_memcpy(&pair, values, sizeof pair);
        __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(pair), "r"(0x00010001));
    }
    return sum;
}
