/* The hyperbolic tangent, from expf, since not every freestanding toolchain has tanhf. */
#ifndef TK_TANH_F32_H
#define TK_TANH_F32_H

#include <math.h>
#include <stdint.h>

typedef struct {
    int32_t count;
} tk_tanh_f32_params;

static inline void tk_tanh_f32(const tk_tanh_f32_params *p, const float *input, float *output)
{
    for (int32_t i = 0; i < p->count; i++) {
        const float x = input[i];
        /* Near zero the closed form cancels, and the series is exact to float precision. */
        const float square = x * x;
        output[i] = square < 0.01f
                        ? x + x * square * (-1.0f / 3 + square * (2.0f / 15 - square * 17 / 315))
                        : 1.0f - 2.0f / (1.0f + expf(2.0f * x));
    }
}

#endif
