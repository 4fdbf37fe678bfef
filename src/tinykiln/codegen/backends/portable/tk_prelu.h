/* Negative values of the first input times the slopes in the second. */
#ifndef TK_PRELU_H
#define TK_PRELU_H

#include <stdint.h>

#include "tk_fixed_point.h"
#include "tk_loop.h"

typedef struct {
    tk_loop loop;
    int32_t first_zero_point, second_zero_point, output_zero_point;
    tk_factor positive_factor, negative_factor;
} tk_prelu_params;

static inline void tk_prelu(const tk_prelu_params *p, const int8_t *first, const int8_t *second,
                            int8_t *output)
{
    const tk_loop *loop = &p->loop;
    tk_cursor at;
    tk_first_row(&at);
    do {
        for (int32_t i = 0; i < loop->shape[TK_ROW]; i++) {
            const int32_t a = first[at.first + i * loop->first[TK_ROW]] - p->first_zero_point;
            const int32_t b = second[at.second + i * loop->second[TK_ROW]] - p->second_zero_point;
            const int32_t steps =
                a >= 0 ? tk_scale(a, p->positive_factor) : tk_scale(a * b, p->negative_factor);
            *output++ = tk_to_int8(steps, p->output_zero_point, INT8_MIN, INT8_MAX);
        }
    } while (tk_next_row(loop, &at));
}

#endif
