/* The least that starts a C program on an emulated Cortex-M, with the host's files behind stdio. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88u)

extern char stack_top[], data_begin[], data_end[], data_image[], bss_begin[], bss_end[], ram_end[];
extern void initialise_monitor_handles(void);
extern int main(void);

void *_sbrk(int increment)
{
    static char *heap_end = bss_end;
    if (increment > ram_end - heap_end) return (void *)-1;
    heap_end += increment;
    return heap_end - increment;
}

void _fini(void) {}

void reset(void)
{
#if __ARM_ARCH_ISA_THUMB >= 2
    COPROCESSOR_ACCESS |= 0xFu << 20; /* the FPU and Helium, where there are any */
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    memcpy(data_begin, data_image, (size_t)(data_end - data_begin));
    memset(bss_begin, 0, (size_t)(bss_end - bss_begin));
    initialise_monitor_handles();
    exit(main());
}

static void fault(void)
{
    fputs("the core took a fault\n", stderr);
    exit(1);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[6])(void);
} vectors = {stack_top, {reset, fault, fault, fault, fault, fault}};
