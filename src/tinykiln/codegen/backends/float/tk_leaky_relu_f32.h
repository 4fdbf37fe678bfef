/* Negative values times one slope. */
#ifndef TK_LEAKY_RELU_F32_H
#define TK_LEAKY_RELU_F32_H

#include <stdint.h>

typedef struct {
    int32_t count;
    float alpha;
} tk_leaky_relu_f32_params;

static inline void tk_leaky_relu_f32(const tk_leaky_relu_f32_params *p, const float *input,
                                     float *output)
{
    for (int32_t i = 0; i < p->count; i++) {
        const float x = input[i];
        output[i] = x >= 0.0f ? x : x * p->alpha;
    }
}

#endif
