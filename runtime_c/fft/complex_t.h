#pragma once
#include <stdint.h>

typedef struct {
    int32_t re;
    int32_t im;
} complex_t;
