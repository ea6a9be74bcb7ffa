/* A stand-in for ESP-IDF's header, whose UART is the standard streams. */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>

#define ESP_ERROR_CHECK(call) assert((call) == 0)
typedef enum { UART_NUM_0 } uart_port_t;

static inline int uart_driver_install(uart_port_t port, int rx_bytes, int tx_bytes, int queue_size, void *queue, int flags)
{
    (void)port, (void)tx_bytes, (void)queue_size, (void)queue, (void)flags;
    return rx_bytes <= 128 || setvbuf(stdout, NULL, _IOLBF, BUFSIZ); /* the buffer must exceed the hardware's FIFO */
}

static inline int uart_read_bytes(uart_port_t port, void *bytes, uint32_t count, uint32_t ticks)
{
    (void)port, (void)ticks;
    return (int)fread(bytes, 1, count, stdin);
}

static inline int uart_write_bytes(uart_port_t port, const void *bytes, size_t count)
{
    (void)port;
    return (int)fwrite(bytes, 1, count, stdout);
}
