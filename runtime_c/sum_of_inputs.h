#pragma once
#include <stdint.h>

/* Modulo 2^32. */
static LAYER_CODE uint32_t sum_of_inputs(const int16_t *inputs, int count)
{
    uint32_t sum = 0u;
    for (int i = 0; i < count; i++) {
        const uint32_t input = (uint32_t)inputs[i];
        sum += input;
    }
    return sum;
}
