#pragma once
#include <stdint.h>

/* The product of some pixels' inputs and a layer's weights. */
typedef struct {
    int terms;           /* of one sum, made even */
    int filters;
    int pitch;           /* from one pixel of the result to the next */
    int residual_pitch;
    int part, split;     /* of sums beyond 32 bits */
    int16_t low, high;
} product_t;
