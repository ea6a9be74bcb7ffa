/* A stand-in for Zephyr's header, with one device: the console, on the standard streams. */
#include <stdio.h>

static const struct device { char unused; } zephyr_console;
#define DT_CHOSEN(name) name
#define DEVICE_DT_GET(node) (&node)

static inline int device_is_ready(const struct device *device) { return device && !setvbuf(stdout, NULL, _IOLBF, BUFSIZ); }
