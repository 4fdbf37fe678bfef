/* Each value held between two limits. */
#ifndef TK_CLAMP_EACH_F32_H
#define TK_CLAMP_EACH_F32_H

#include <stdint.h>

#include "tk_limit_f32.h"

typedef struct {
    int32_t count;
    float low, high;
} tk_clamp_each_f32_params;

static inline void tk_clamp_each_f32(const tk_clamp_each_f32_params *p, const float *input,
                                     float *output)
{
    const float low = p->low, high = p->high;
    for (int32_t i = 0, count = p->count; i < count; i++) {
        output[i] = tk_limit_f32(input[i], low, high);
    }
}

#endif
