#pragma once
#include <stdint.h>

/* 2^exponent / divisor, rounded down, by long division. The divisor is above 1 and below 2^30, and the result fits. */
static int32_t power_over(int exponent, int32_t divisor)
{
    int32_t quotient = 0;
    int32_t remainder = 1;
    for (int bit = 0; bit < exponent; bit++) {
        quotient *= 2;
        remainder *= 2;
        if (remainder >= divisor) {
            quotient++;
            remainder -= divisor;
        }
    }
    return quotient;
}
