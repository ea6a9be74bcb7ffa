/* A stand-in for FreeRTOS's header. */
#define portMAX_DELAY 0xFFFFFFFFu
