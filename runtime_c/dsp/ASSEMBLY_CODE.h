#pragma once

/* A function that is assembly from its first instruction to its last, to which the compiler must add nothing. */
#undef ASSEMBLY_CODE
#if defined(__clang__) || __GNUC__ >= 11
#define ASSEMBLY_CODE __attribute__((naked, no_instrument_function, no_stack_protector))
#else
#define ASSEMBLY_CODE __attribute__((naked, no_instrument_function, optimize("no-stack-protector")))
#endif
