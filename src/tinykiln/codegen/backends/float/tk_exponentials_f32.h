/* What float softmax and log-softmax share. */
#ifndef TK_EXPONENTIALS_F32_H
#define TK_EXPONENTIALS_F32_H

#include <math.h>
#include <stdint.h>

static inline float tk_largest_f32(const float *row, int32_t depth)
{
    float largest = row[0];
    for (int32_t i = 1; i < depth; i++) {
        largest = row[i] > largest ? row[i] : largest;
    }
    return largest;
}

static inline float tk_exponential_sum_f32(const float *row, int32_t depth, float largest,
                                           float beta)
{
    float sum = 0.0f;
    for (int32_t i = 0; i < depth; i++) {
        sum += expf((row[i] - largest) * beta);
    }
    return sum;
}

#endif
