/* Depthwise convolution. Weights are [row][column][output channel]. */
#ifndef TK_DEPTHWISE_F32_H
#define TK_DEPTHWISE_F32_H

#include <stdint.h>

#include "tk_limit_f32.h"
#include "tk_window.h"

typedef struct {
    tk_window window;
    const float *weights, *bias;
    float low, high;
} tk_depthwise_f32_params;

/* The output channels first..first+count-1 of one pixel. */
static inline void tk_depthwise_f32_block(const tk_depthwise_f32_params *p, const float *input,
                                          tk_taps rows, tk_taps columns, int32_t first,
                                          int32_t count, float *output)
{
    const tk_window *w = &p->window;
    const int32_t multiplier = w->output_channels / w->input_channels;
    float sums[TK_CHANNEL_BLOCK] = {0};
    for (int32_t y = rows.first; y < rows.end; y++) {
        for (int32_t x = columns.first; x < columns.end; x++) {
            const float *seen = input + tk_tap_index(w, rows, columns, y, x);
            const float *tap = p->weights + (y * w->columns.size + x) * w->output_channels + first;
            if (multiplier == 1) {
                for (int32_t i = 0; i < count; i++) {
                    sums[i] += seen[first + i] * tap[i];
                }
            } else {
                for (int32_t i = 0; i < count; i++) {
                    const float value = seen[(first + i) / multiplier];
                    sums[i] += value * tap[i];
                }
            }
        }
    }
    for (int32_t i = 0; i < count; i++) {
        output[i] = tk_limit_f32(sums[i] + p->bias[first + i], p->low, p->high);
    }
}

static inline void tk_depthwise_f32(const tk_depthwise_f32_params *p, const float *input,
                                    float *output)
{
    const tk_window *w = &p->window;
    for (int32_t row = 0; row < w->rows.output; row++) {
        const tk_taps rows = tk_taps_at(&w->rows, row);
        for (int32_t column = 0; column < w->columns.output; column++) {
            const tk_taps columns = tk_taps_at(&w->columns, column);
            for (int32_t first = 0; first < w->output_channels; first += TK_CHANNEL_BLOCK) {
                const int32_t left = w->output_channels - first;
                const int32_t count = left < TK_CHANNEL_BLOCK ? left : TK_CHANNEL_BLOCK;
                tk_depthwise_f32_block(p, input, rows, columns, first, count, output);
                output += count;
            }
        }
    }
}

#endif
