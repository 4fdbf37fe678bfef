/* The fully connected layer. Weights are [output][input]. */
#ifndef TK_DENSE_F32_H
#define TK_DENSE_F32_H

#include <stdint.h>

#include "tk_limit_f32.h"
#include "tk_weighted_f32.h"

typedef struct {
    int32_t rows, inputs, outputs;
    const float *weights, *bias;
    float low, high;
} tk_dense_f32_params;

static inline void tk_dense_f32(const tk_dense_f32_params *p, const float *input, float *output)
{
    for (int32_t row = 0; row < p->rows; row++, input += p->inputs) {
        for (int32_t channel = 0; channel < p->outputs; channel++) {
            const float *weights = p->weights + channel * p->inputs;
            const float sum = tk_dot_f32(input, weights, p->inputs);
            *output++ = tk_limit_f32(sum + p->bias[channel], p->low, p->high);
        }
    }
}

#endif
