/* What instrumented code calls. The hooks do nothing but use the registers that the calling convention lets them. */
__asm__(".syntax unified\n"
        ".global any_hook, __gnu_mcount_nc\n"
        ".thumb_func\n"
        "any_hook: movs r0, #0; movs r1, #0; movs r2, #0; movs r3, #0; mov r12, r0; bx lr\n"
        /* That of -pg keeps the arguments, and pops the lr that its caller pushed. */
        ".thumb_func\n"
        "__gnu_mcount_nc: mov r12, lr; push {r0}; ldr r0, [sp, #4]; mov lr, r0; pop {r0}; add sp, #4; bx r12\n");
