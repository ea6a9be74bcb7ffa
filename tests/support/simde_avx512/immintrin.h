/* Stands in for the compiler's header, so that the AVX-512 kernels run on any processor through SIMDe. */
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* SIMDe 0.7 lacks these two. */
typedef int16_t signed_words __attribute__((vector_size(32)));
typedef uint16_t unsigned_words __attribute__((vector_size(32)));
typedef int32_t double_words __attribute__((vector_size(64)));
#undef _mm512_cvtepi16_epi32
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepi16_epi32(words) ((__m512i) __builtin_convertvector((signed_words)(words), double_words))
#define _mm512_cvtepu16_epi32(words) ((__m512i) __builtin_convertvector((unsigned_words)(words), double_words))
