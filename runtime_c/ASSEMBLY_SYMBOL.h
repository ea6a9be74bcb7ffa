#pragma once

/* A kernel in assembly is declared in C, but defined by a label inside a holder, a function that nothing calls.
 * So the compiler knows no more of it than of a function in another file: it assumes only the calling convention, and
 * what it adds to functions (for coverage, profiling, stack protection or sanitizers) lies outside the kernel.
 * The label is global, since link-time optimisation may part a holder from the callers. */
#define ASSEMBLY_SYMBOL(name) __asm__(SYMBOL_PREFIX #name)
#define ASSEMBLY_START(name) \
    ".syntax unified; .global " SYMBOL_PREFIX #name "; .hidden " SYMBOL_PREFIX #name "\n" \
    ".type " SYMBOL_PREFIX #name ", %function; .p2align 2; .thumb_func; " SYMBOL_PREFIX #name ":\n"
#define ASSEMBLY_END(name) ".size " SYMBOL_PREFIX #name ", . - " SYMBOL_PREFIX #name "\n"
#if __GNUC__ >= 8 || (defined(__clang__) && __clang_major__ >= 13) /* Keeps the holders out of coverage reports. */
#define ASSEMBLY_HOLDER LAYER_CODE __attribute__((used, no_instrument_function, no_profile_instrument_function))
#else
#define ASSEMBLY_HOLDER LAYER_CODE __attribute__((used, no_instrument_function))
#endif
