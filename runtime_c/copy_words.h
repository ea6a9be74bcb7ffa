#pragma once
#include <stdint.h>
#include "ASSEMBLY_SYMBOL.h"

/* Copies `count` aligned words. The memcpy of a small C library moves a byte at a time, which is ten times slower. */
void copy_words(void *to, const void *from, int count) ASSEMBLY_SYMBOL(copy_words);
static ASSEMBLY_HOLDER void holder_of_copy_words(void)
{
    __asm__(ASSEMBLY_START(copy_words)
#ifdef __thumb2__
        "    push {r4-r8, lr}\n"
#else
        "    push {r4-r6, lr}\n"
#endif
        "    subs r2, #32\n"
        "    blo 2f\n"
        "1:\n" /* 32 words at a time */
#ifdef __thumb2__
        "    .rept 4\n"
        "    ldm r1!, {r3-r8, r12, lr}\n"
        "    stm r0!, {r3-r8, r12, lr}\n"
#else
        "    .rept 8\n"
        "    ldm r1!, {r3-r6}\n"
        "    stm r0!, {r3-r6}\n"
#endif
        "    .endr\n"
        "    subs r2, #32\n"
        "    bhs 1b\n"
        "2:  adds r2, #28\n"
        "    bmi 4f\n"
        "3:  ldm r1!, {r3-r6}\n" /* then four */
        "    stm r0!, {r3-r6}\n"
        "    subs r2, #4\n"
        "    bhs 3b\n"
        "4:  lsls r2, #31\n"
        "    bcc 5f\n"
        "    ldm r1!, {r3, r4}\n" /* two */
        "    stm r0!, {r3, r4}\n"
        "5:  beq 6f\n"
        "    ldr r3, [r1]\n" /* and one */
        "    str r3, [r0]\n"
#ifdef __thumb2__
        "6:  pop {r4-r8, pc}\n"
#else
        "6:  pop {r4-r6, pc}\n"
#endif
        ASSEMBLY_END(copy_words));
}
