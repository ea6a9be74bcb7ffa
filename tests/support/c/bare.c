/* All that a model needs of a C library, and an entry point, for qemu-riscv32 and qemu-xtensa. */
#include <stddef.h>
#include <stdint.h>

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

#ifdef __XTENSA__
/* Debian's libgcc leaves out what the ESP8266 has in its ROM. These use no operation that would call them again. */
uint32_t __udivsi3(uint32_t dividend, uint32_t divisor)
{
    uint32_t quotient = 0;
    for (int bit = 31; bit >= 0; bit--) {
        if (dividend >> bit >= divisor) dividend -= divisor << bit, quotient |= 1u << bit;
    }
    return quotient;
}

int32_t __divsi3(int32_t dividend, int32_t divisor)
{
    const uint32_t a = (uint32_t)dividend, b = (uint32_t)divisor;
    const uint32_t quotient = __udivsi3(dividend < 0 ? -a : a, divisor < 0 ? -b : b);
    return (int32_t)((dividend < 0) != (divisor < 0) ? -quotient : quotient);
}

uint32_t __umodsi3(uint32_t dividend, uint32_t divisor) { return dividend - __udivsi3(dividend, divisor) * divisor; }

uint64_t __muldi3(uint64_t a, uint64_t b)
{
    uint64_t product = 0;
    for (; b; a <<= 1, b >>= 1) {
        if (b & 1) product += a;
    }
    return product;
}

uint64_t __umulsidi3(uint32_t a, uint32_t b) { return __muldi3(a, b); }

void _start(void)
{
    __asm__ volatile("mov a6, %0\n movi a2, 118\n syscall" : : "r"(main()) : "a2", "a6"); /* Linux's exit */
}
#else
void _start(void)
{
    register int status __asm__("a0") = main();
    __asm__ volatile("li a7, 93\n ecall" : : "r"(status)); /* Linux's exit */
}
#endif
