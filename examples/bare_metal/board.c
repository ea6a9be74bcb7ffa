/* Starts QEMU's MPS2 board, and prints through semihosting. On a real board, the vendor's code does this. */
#include "board.h"

#include <stdint.h>

enum { WRITE_STRING = 0x04, EXIT = 0x18 };
enum { EXITED_NORMALLY = 0x20026, RUN_TIME_ERROR = 0x20023 };

extern uint32_t data_in_flash[], data_start[], zeros_start[], zeros_end[], stack_start[];
int main(void);

static void ask_debugger(int request, uintptr_t argument)
{
    register int r0 __asm__("r0") = request;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) { ask_debugger(WRITE_STRING, (uintptr_t)text); }

void on_reset(void)
{
    const uint32_t *initial = data_in_flash;
    for (uint32_t *word = data_start; word != zeros_start; word++) *word = *initial++;
    for (uint32_t *word = zeros_start; word != zeros_end; word++) *word = 0;
    ask_debugger(EXIT, main() == 0 ? EXITED_NORMALLY : RUN_TIME_ERROR);
}

static void on_fault(void) { ask_debugger(EXIT, RUN_TIME_ERROR); }

__attribute__((section(".vector_table"), used)) static const uintptr_t vector_table[] = {
    (uintptr_t)stack_start, (uintptr_t)on_reset, (uintptr_t)on_fault, (uintptr_t)on_fault,
};
