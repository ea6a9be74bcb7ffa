#pragma once

/* A function to which the compiler must add nothing, not even the stack protector's check. */
#if defined(__clang__) || __GNUC__ >= 11
#define WHOLE_ASSEMBLY __attribute__((naked, no_instrument_function, no_stack_protector))
#else
#define WHOLE_ASSEMBLY __attribute__((naked, no_instrument_function, optimize("no-stack-protector")))
#endif
#define IN_ASSEMBLY __attribute__((unused))
