/* A constant value around the input. */
#ifndef TK_PAD_H
#define TK_PAD_H

#include <stdint.h>

#include "tk_strided_copy.h"

typedef struct {
    int32_t count;
    int32_t value;
    tk_strided_copy_params inside;
} tk_pad_params;

static inline void tk_pad(const tk_pad_params *p, const int8_t *input, int8_t *output)
{
    const int8_t value = (int8_t)p->value;
    for (int32_t i = 0, count = p->count; i < count; i++) {
        output[i] = value;
    }
    tk_strided_copy(&p->inside, input, output);
}

#endif
