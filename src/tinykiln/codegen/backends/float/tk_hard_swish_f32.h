/* x * ReLU6(x + 3) / 6. */
#ifndef TK_HARD_SWISH_F32_H
#define TK_HARD_SWISH_F32_H

#include <stdint.h>

#include "tk_limit_f32.h"

typedef struct {
    int32_t count;
} tk_hard_swish_f32_params;

static inline void tk_hard_swish_f32(const tk_hard_swish_f32_params *p, const float *input,
                                     float *output)
{
    for (int32_t i = 0; i < p->count; i++) {
        const float x = input[i];
        output[i] = x * tk_limit_f32(x + 3.0f, 0.0f, 6.0f) / 6.0f;
    }
}

#endif
