/* Negative values of the first input times the slopes in the second. */
#ifndef TK_PRELU_F32_H
#define TK_PRELU_F32_H

#include <stdint.h>

#include "tk_loop.h"

typedef struct {
    tk_loop loop;
} tk_prelu_f32_params;

static inline void tk_prelu_f32(const tk_prelu_f32_params *p, const float *first,
                                const float *second, float *output)
{
    const tk_loop *loop = &p->loop;
    tk_cursor at;
    tk_first_row(&at);
    do {
        for (int32_t i = 0; i < loop->shape[TK_ROW]; i++) {
            const float a = first[at.first + i * loop->first[TK_ROW]];
            const float b = second[at.second + i * loop->second[TK_ROW]];
            *output++ = a >= 0.0f ? a : a * b;
        }
    } while (tk_next_row(loop, &at));
}

#endif
