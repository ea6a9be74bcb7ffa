/* A stand-in for Zephyr's header. */
#include <stdio.h>

static inline int uart_poll_in(const struct device *uart, unsigned char *byte)
{
    (void)uart;
    return fread(byte, 1, 1, stdin) ? 0 : -1;
}

static inline void uart_poll_out(const struct device *uart, unsigned char byte)
{
    (void)uart;
    putchar(byte);
}
