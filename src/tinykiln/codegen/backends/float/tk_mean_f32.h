/* The mean over any axes. Both loops walk the input. */
#ifndef TK_MEAN_F32_H
#define TK_MEAN_F32_H

#include <stdint.h>

#include "tk_loop.h"

typedef struct {
    tk_loop kept, summed;
    int32_t count;
} tk_mean_f32_params;

static inline float tk_mean_f32_sum(const tk_loop *loop, const float *input)
{
    float sum = 0;
    tk_cursor at;
    tk_first_row(&at);
    do {
        for (int32_t i = 0; i < loop->shape[TK_ROW]; i++) {
            sum += input[at.first + i * loop->first[TK_ROW]];
        }
    } while (tk_next_row(loop, &at));
    return sum;
}

static inline void tk_mean_f32(const tk_mean_f32_params *p, const float *input, float *output)
{
    tk_cursor at;
    tk_first_row(&at);
    do {
        for (int32_t i = 0; i < p->kept.shape[TK_ROW]; i++) {
            const float *start = input + at.first + i * p->kept.first[TK_ROW];
            *output++ = tk_mean_f32_sum(&p->summed, start) / (float)p->count;
        }
    } while (tk_next_row(&p->kept, &at));
}

#endif
