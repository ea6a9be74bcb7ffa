#pragma once

#undef ALWAYS_INLINE /* which some SDKs define in another way */
#ifdef __GNUC__
#define ALWAYS_INLINE inline __attribute__((always_inline))
#else
#define ALWAYS_INLINE inline
#endif
