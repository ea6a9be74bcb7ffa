#pragma once
#include <stdint.h>

/* For a window from row `top`, bit r is set if its row r lies inside the image. Bit `kernel` marks the end. */
static LAYER_CODE uint32_t rows_inside(int top, int kernel, int dilation, int height)
{
    uint32_t rows = ((uint32_t)2 << kernel) - 1;
    if (top >= 0 && top + (kernel - 1) * dilation < height) return rows;
    for (int row = 0; row < kernel; row++) {
        if ((uint32_t)(top + row * dilation) >= (uint32_t)height) rows -= (uint32_t)1 << row;
    }
    return rows;
}
