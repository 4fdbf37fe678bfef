/* A product, with broadcasting. */
#ifndef TK_MUL_F32_H
#define TK_MUL_F32_H

#include <stdint.h>

#include "tk_limit_f32.h"
#include "tk_loop.h"

typedef struct {
    tk_loop loop;
    float low, high;
} tk_mul_f32_params;

static inline void tk_mul_f32(const tk_mul_f32_params *p, const float *first, const float *second,
                              float *output)
{
    const tk_loop *loop = &p->loop;
    tk_cursor at;
    tk_first_row(&at);
    do {
        for (int32_t i = 0; i < loop->shape[TK_ROW]; i++) {
            const float a = first[at.first + i * loop->first[TK_ROW]];
            const float b = second[at.second + i * loop->second[TK_ROW]];
            *output++ = tk_limit_f32(a * b, p->low, p->high);
        }
    } while (tk_next_row(loop, &at));
}

#endif
