/* The fully connected layer on int16 values, whose zero point is 0. Weights are [output][input]. */
#ifndef TK_DENSE_S16_H
#define TK_DENSE_S16_H

#include <stdint.h>

#include "tk_fixed_point.h"

typedef struct {
    int32_t rows, inputs, outputs;
    const int8_t *weights;
    const int64_t *bias;
    const int32_t *multipliers;
    const int8_t *shifts;
    int32_t low, high;
} tk_dense_s16_params;

/* A sum of up to 48 bits, times a multiplier cut to 16. One rounding, ties upward. shift < 8. */
static inline int32_t tk_rescale_wide(int64_t x, int32_t multiplier, int32_t shift)
{
    const int32_t cut = multiplier < 0x7FFF0000 ? (multiplier + (1 << 15)) >> 16 : 0x7FFF;
    return (int32_t)((x * cut + ((int64_t)1 << (14 - shift))) >> (15 - shift));
}

static inline void tk_dense_s16(const tk_dense_s16_params *p, const int16_t *input, int16_t *output)
{
    for (int32_t row = 0; row < p->rows; row++, input += p->inputs) {
        const int8_t *weights = p->weights;
        for (int32_t channel = 0; channel < p->outputs; channel++) {
            int64_t sum = p->bias[channel];
            for (int32_t i = 0; i < p->inputs; i++) {
                sum += input[i] * *weights++;
            }
            const int32_t steps = tk_rescale_wide(sum, p->multipliers[channel], p->shifts[channel]);
            *output++ = (int16_t)tk_clamp(steps, p->low, p->high);
        }
    }
}

#endif
