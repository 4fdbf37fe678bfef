#ifndef TK_DSP_MAX_POOL_H
#define TK_DSP_MAX_POOL_H

#include "tk_dsp_pool.h"

typedef struct {
    tk_window window;
    int32_t low, high;
} tk_dsp_max_pool_params;

/* Byte by byte: `chosen` where a >= b, and `other` elsewhere. */
static inline uint32_t tk_dsp_select(uint32_t a, uint32_t b, uint32_t chosen, uint32_t other)
{
    uint32_t result, difference;
    __asm__("ssub8 %1, %2, %3\n\tsel %0, %4, %5"
            : "=r"(result), "=&r"(difference)
            : "r"(a), "r"(b), "r"(chosen), "r"(other)
            : "cc");
    return result;
}

static inline void tk_dsp_max_pool(const tk_dsp_max_pool_params *p, const tk_word *in, tk_word *out)
{
    const tk_window *w = &p->window;
    const int32_t words = w->input_channels / 4, pitch = w->columns.input * words;
    const uint32_t low = tk_repeat_byte(p->low), high = tk_repeat_byte(p->high);
    for (int32_t row = 0; row < w->rows.output; row++)
        for (int32_t column = 0; column < w->columns.output; column++) {
            const tk_dsp_patch patch = tk_dsp_patch_at(w, in, row, column);
            for (int32_t word = 0; word < words; word++) {
                uint32_t best = low;
                for (int32_t y = 0; y < patch.rows; y++)
                    for (int32_t x = 0; x < patch.columns; x++) {
                        const uint32_t value = patch.start[y * pitch + x * words + word];
                        best = tk_dsp_select(value, best, value, best);
                    }
                *out++ = tk_dsp_select(best, high, high, best);
            }
        }
}

#endif
