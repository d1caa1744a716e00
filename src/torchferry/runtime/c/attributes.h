#ifndef TF_ATTRIBUTES_H
#define TF_ATTRIBUTES_H

/* Each of these would give wrong answers without a word. */
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "torchferry's code needs exact floating point: build it without -ffast-math and -Ofast"
#elif __FLT_EVAL_METHOD__ == 2
#error "torchferry's code needs true 32-bit floats: on x86, build it with -msse2 -mfpmath=sse"
#elif __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "torchferry's weights are little-endian, and this processor is not"
#endif

#define TF_UNUSED __attribute__((unused))
#ifdef __clang__
#define TF_ARM_WITH(feature) __attribute__((target(feature)))
#else /* gcc's intrinsics also ask for the architecture that brought the feature */
#define TF_ARM_WITH(feature) __attribute__((target("arch=armv8.2-a+" feature)))
#endif
#if defined(_WIN32)
#define TF_EXPORT __declspec(dllexport)
#define TF_HIDDEN
#else
#define TF_EXPORT __attribute__((visibility("default")))
#define TF_HIDDEN __attribute__((visibility("hidden")))
#endif

#endif
