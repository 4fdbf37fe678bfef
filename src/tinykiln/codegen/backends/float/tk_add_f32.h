/* A sum or a difference, with broadcasting. */
#ifndef TK_ADD_F32_H
#define TK_ADD_F32_H

#include <stdint.h>

#include "tk_limit_f32.h"
#include "tk_loop.h"

typedef struct {
    tk_loop loop;
    float sign; /* 1 adds the second input, and -1 subtracts it. */
    float low, high;
} tk_add_f32_params;

static inline void tk_add_f32(const tk_add_f32_params *p, const float *first, const float *second,
                              float *output)
{
    const tk_loop *loop = &p->loop;
    tk_cursor at;
    tk_first_row(&at);
    do {
        for (int32_t i = 0; i < loop->shape[TK_ROW]; i++) {
            const float a = first[at.first + i * loop->first[TK_ROW]];
            const float b = second[at.second + i * loop->second[TK_ROW]];
            *output++ = tk_limit_f32(a + b * p->sign, p->low, p->high);
        }
    } while (tk_next_row(loop, &at));
}

#endif
