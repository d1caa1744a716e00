#include "cpu.h"

#if defined(__x86_64__)
typedef struct registers {
    uint32_t eax, ebx, ecx, edx;
} registers;

static registers cpuid(uint32_t leaf) {
    registers out;
    __asm__("cpuid"
            : "=a"(out.eax), "=b"(out.ebx), "=c"(out.ecx), "=d"(out.edx)
            : "a"(leaf), "c"(0));
    return out;
}

static int has_avx2_and_fma(void) {
    const uint32_t fma = 1u << 12, os_saves_state = 1u << 27, avx = 1u << 28, avx2 = 1u << 5;
    const uint32_t needed = fma | os_saves_state | avx, xmm_and_ymm = 6;
    if (cpuid(0).eax < 7 || (cpuid(1).ecx & needed) != needed) return 0;
    uint32_t saved, saved_high;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(saved_high) : "c"(0));
    return (saved & xmm_and_ymm) == xmm_and_ymm && (cpuid(7).ebx & avx2);
}
#endif

const tf_variant *tf_choose_variant(int portable) {
#if defined(__aarch64__)
    const uint32_t features = portable ? 0 : tf_os_arm_features();
    const tf_variant *variant = tf_variants_neon;
    while (variant->features & ~features) variant++;
    return variant;
#else
    return !portable && has_avx2_and_fma() ? tf_variants_avx2 : tf_variants_portable;
#endif
}
