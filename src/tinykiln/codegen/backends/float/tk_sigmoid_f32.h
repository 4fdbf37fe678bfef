/* The logistic function. */
#ifndef TK_SIGMOID_F32_H
#define TK_SIGMOID_F32_H

#include <math.h>
#include <stdint.h>

typedef struct {
    int32_t count;
} tk_sigmoid_f32_params;

static inline void tk_sigmoid_f32(const tk_sigmoid_f32_params *p, const float *input, float *output)
{
    for (int32_t i = 0; i < p->count; i++) {
        const float x = input[i];
        output[i] = 1.0f / (1.0f + expf(-x));
    }
}

#endif
