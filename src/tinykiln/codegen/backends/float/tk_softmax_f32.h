/* Softmax of beta * x over each row. */
#ifndef TK_SOFTMAX_F32_H
#define TK_SOFTMAX_F32_H

#include <stdint.h>

#include "tk_exponentials_f32.h"

typedef struct {
    int32_t rows, depth;
    float beta;
} tk_softmax_f32_params;

static inline void tk_softmax_f32(const tk_softmax_f32_params *p, const float *input, float *output)
{
    for (int32_t row = 0; row < p->rows; row++, input += p->depth) {
        const float largest = tk_largest_f32(input, p->depth);
        const float sum = tk_exponential_sum_f32(input, p->depth, largest, p->beta);
        for (int32_t i = 0; i < p->depth; i++) {
            *output++ = expf((input[i] - largest) * p->beta) / sum;
        }
    }
}

#endif
