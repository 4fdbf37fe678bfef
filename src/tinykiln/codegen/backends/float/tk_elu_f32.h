/* The exponential linear unit, from expf, since not every freestanding toolchain has expm1f. */
#ifndef TK_ELU_F32_H
#define TK_ELU_F32_H

#include <math.h>
#include <stdint.h>

typedef struct {
    int32_t count;
} tk_elu_f32_params;

static inline void tk_elu_f32(const tk_elu_f32_params *p, const float *input, float *output)
{
    for (int32_t i = 0; i < p->count; i++) {
        const float x = input[i];
        if (x >= 0.0f)
            output[i] = x;
        else if (x > -0.03f) /* The closed form cancels, and the series is exact to float precision. */
            output[i] = x + x * x * (0.5f + x * (1.0f / 6 + x / 24));
        else
            output[i] = expf(x) - 1.0f;
    }
}

#endif
