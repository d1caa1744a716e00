/* Arm's optional products of bytes. Before clang 16, arm_neon.h declares them only if the whole
 * file is compiled for them, and so for newer processors alone. */
#ifndef TF_ARM_DOTS_H
#define TF_ARM_DOTS_H

/* Apple numbers its clang otherwise, so it gets the instructions at any version. */
#if defined(__clang__) && (__clang_major__ < 16 || defined(__apple_build_version__))
#define TF_DOT_LANE(sums, weights, levels, lane)                                                   \
    __asm__("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sums) : "w"(weights), "w"(levels), "i"(lane))
#define TF_DOT_LANEQ TF_DOT_LANE
#define TF_DOT_MATRICES(sums, rows, columns)                                                       \
    __asm__("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(rows), "w"(columns))
#else
#define TF_DOT_LANE(sums, weights, levels, lane) sums = vdotq_lane_s32(sums, weights, levels, lane)
#define TF_DOT_LANEQ(sums, weights, levels, lane)                                                  \
    sums = vdotq_laneq_s32(sums, weights, levels, lane)
#define TF_DOT_MATRICES(sums, rows, columns) sums = vmmlaq_s32(sums, rows, columns)
#endif

#endif
