#pragma once

/* Assembly takes its arguments from the registers and the stack, where the compiler does not see it. */
#undef ASSEMBLY_ARGUMENT
#define ASSEMBLY_ARGUMENT __attribute__((unused))
