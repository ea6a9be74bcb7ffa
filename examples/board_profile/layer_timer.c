#include "layer_timer.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "fashion.h"

/* A Cortex-M0 has no cycle counter. There, define CYCLES_NOW() to read a 32-bit timer that is running. */
#ifndef CYCLES_NOW
#define HAS_DWT
#define DEMCR (*(volatile uint32_t *)0xE000EDFCu)
#define DWT_CTRL (*(volatile uint32_t *)0xE0001000u)
#define DWT_CYCCNT (*(volatile uint32_t *)0xE0001004u)
#define DWT_LAR (*(volatile uint32_t *)0xE0001FB0u)
#define CYCLES_NOW() DWT_CYCCNT
#endif

static struct {
    uint32_t calls, cycles;
} layers[FASHION_LAYERS];
static uint32_t began;

void layer_timer_start(void)
{
#ifdef HAS_DWT
    DEMCR |= 1u << 24;     /* turns the trace units on */
    DWT_LAR = 0xC5ACCE55u; /* unlocks the DWT of a Cortex-M7 */
    DWT_CTRL |= 1u;        /* starts the counter */
#endif
    memset(layers, 0, sizeof layers);
}

void fashion_layer_begin(int index)
{
    layers[index].calls++;
    began = CYCLES_NOW();
}

/* A layer may be entered many times in one run, so its cycles add up. The difference survives the counter's wrap. */
void fashion_layer_end(int index)
{
    layers[index].cycles += CYCLES_NOW() - began;
}

void layer_timer_print(void)
{
    puts("layer  calls     cycles");
    for (int i = 0; i < FASHION_LAYERS; i++) {
        printf("%5d %6lu %10lu\n", i, (unsigned long)layers[i].calls, (unsigned long)layers[i].cycles);
    }
}
