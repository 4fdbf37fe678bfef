/* What float layers with weights share. */
#ifndef TK_WEIGHTED_F32_H
#define TK_WEIGHTED_F32_H

#include <stdint.h>

static inline float tk_dot_f32(const float *x, const float *weights, int32_t count)
{
    /* A compiler may not reorder one float sum, but it can vectorize four. */
    float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    for (; count >= 4; count -= 4, x += 4, weights += 4) {
        for (int lane = 0; lane < 4; lane++) {
            sums[lane] += x[lane] * weights[lane];
        }
    }
    float sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (int32_t i = 0; i < count; i++) {
        sum += x[i] * weights[i];
    }
    return sum;
}

#endif
