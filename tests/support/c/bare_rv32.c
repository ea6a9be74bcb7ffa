/* All that a model needs of a C library, and an entry point, for qemu-riscv32. */
#include <stddef.h>

int main(void);

void *memmove(void *target, const void *source, size_t size)
{
    volatile char *to = target;
    const char *from = source;
    for (size_t i = 0; i < size; i++) {
        const size_t at = to < from ? i : size - 1 - i;
        to[at] = from[at];
    }
    return target;
}

void *memcpy(void *target, const void *source, size_t size) { return memmove(target, source, size); }

void *memset(void *target, int value, size_t size)
{
    while (size--) ((volatile char *)target)[size] = (char)value;
    return target;
}

void _start(void)
{
    register int status __asm__("a0") = main();
    __asm__ volatile("li a7, 93\n ecall" : : "r"(status)); /* Linux's exit */
}
