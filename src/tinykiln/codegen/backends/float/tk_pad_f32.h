/* A constant value around the input. */
#ifndef TK_PAD_F32_H
#define TK_PAD_F32_H

#include <stdint.h>

#include "tk_strided_copy.h"

typedef struct {
    int32_t count;
    float value;
    tk_strided_copy_params inside;
} tk_pad_f32_params;

static inline void tk_pad_f32(const tk_pad_f32_params *p, const float *input, float *output)
{
    const float value = p->value;
    for (int32_t i = 0, count = p->count; i < count; i++) {
        output[i] = value;
    }
    tk_strided_copy(&p->inside, input, output);
}

#endif
