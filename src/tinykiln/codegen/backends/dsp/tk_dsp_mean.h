/* The mean over the middle axis of [outer, count, 4 * words]. */
#ifndef TK_DSP_MEAN_H
#define TK_DSP_MEAN_H

#include "tk_dsp_pool.h"
#include "tk_fixed_point.h"

typedef struct {
    int32_t outer, count, words;
    int32_t offset, multiplier, shift, zero_point;
} tk_dsp_mean_params;

static inline void tk_dsp_mean(const tk_dsp_mean_params *p, const tk_word *in, int8_t *out)
{
    for (int32_t outer = 0; outer < p->outer; outer++, in += p->count * p->words)
        for (int32_t word = 0; word < p->words; word++) {
            int32_t sums[4] = {p->offset, p->offset, p->offset, p->offset};
            tk_dsp_add_words(in + word, p->count, p->words, sums);
            for (int32_t i = 0; i < 4; i++) {
                const int32_t steps = tk_rescale(sums[i], p->multiplier, p->shift);
                *out++ = (int8_t)tk_clamp(steps + p->zero_point, INT8_MIN, INT8_MAX);
            }
        }
}

#endif
