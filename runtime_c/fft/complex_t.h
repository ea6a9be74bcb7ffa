#pragma once
#include <stdint.h>

typedef struct {
    int32_t re, im;
} complex_t;
