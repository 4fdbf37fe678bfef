/* Log-softmax over each row. */
#ifndef TK_LOG_SOFTMAX_F32_H
#define TK_LOG_SOFTMAX_F32_H

#include <stdint.h>

#include "tk_exponentials_f32.h"

typedef struct {
    int32_t rows, depth;
} tk_log_softmax_f32_params;

static inline void tk_log_softmax_f32(const tk_log_softmax_f32_params *p, const float *input,
                                      float *output)
{
    for (int32_t row = 0; row < p->rows; row++, input += p->depth) {
        const float largest = tk_largest_f32(input, p->depth);
        const float log_sum = logf(tk_exponential_sum_f32(input, p->depth, largest, 1.0f));
        for (int32_t i = 0; i < p->depth; i++) {
            *output++ = input[i] - largest - log_sum;
        }
    }
}

#endif
