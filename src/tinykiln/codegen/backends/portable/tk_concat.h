/* Tensors of any element type, joined: each output row is one row of every input. */
#ifndef TK_CONCAT_H
#define TK_CONCAT_H

#include <stdint.h>

#include "tk_copy.h"

typedef struct {
    int32_t rows, inputs;
    const int32_t *row_bytes;
} tk_concat_params;

static inline void tk_concat(const tk_concat_params *p, const void *const *inputs, void *output)
{
    for (int32_t row = 0; row < p->rows; row++) {
        for (int32_t i = 0; i < p->inputs; i++) {
            output = tk_copy_bytes(inputs[i], row * p->row_bytes[i], p->row_bytes[i], output);
        }
    }
}

#endif
