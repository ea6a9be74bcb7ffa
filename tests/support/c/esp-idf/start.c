/* A stand-in for ESP-IDF's start-up code and its timer. */
#include <time.h>

#include "esp_timer.h"

void app_main(void);

int64_t esp_timer_get_time(void) { return (int64_t)clock() * 1000000 / CLOCKS_PER_SEC; }

int main(void) { app_main(); }
