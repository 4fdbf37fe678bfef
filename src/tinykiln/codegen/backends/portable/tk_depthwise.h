/* Depthwise convolution. Weights are [row][column][output channel]. */
#ifndef TK_DEPTHWISE_H
#define TK_DEPTHWISE_H

#include <stdint.h>

#include "tk_weighted.h"
#include "tk_window.h"

typedef struct {
    tk_window window;
    const int8_t *weights;
    int32_t input_zero_point;
    tk_channels channels;
} tk_depthwise_params;

/* The output channels first..first+count-1 of one pixel. */
static inline void tk_depthwise_block(const tk_depthwise_params *p, const int8_t *input,
                                      tk_taps rows, tk_taps columns, int32_t first, int32_t count,
                                      int8_t *output)
{
    const tk_window *w = &p->window;
    const int32_t multiplier = w->output_channels / w->input_channels;
    int32_t sums[TK_CHANNEL_BLOCK] = {0};
    for (int32_t y = rows.first; y < rows.end; y++) {
        for (int32_t x = columns.first; x < columns.end; x++) {
            const int8_t *seen = input + tk_tap_index(w, rows, columns, y, x);
            const int8_t *tap = p->weights + (y * w->columns.size + x) * w->output_channels + first;
            if (multiplier == 1 && count == TK_CHANNEL_BLOCK) {
                for (int32_t i = 0; i < TK_CHANNEL_BLOCK; i++) {
                    sums[i] += (int16_t)(seen[first + i] - p->input_zero_point) * tap[i];
                }
            } else {
                for (int32_t i = 0; i < count; i++) {
                    const int32_t source = multiplier == 1 ? first + i : (first + i) / multiplier;
                    sums[i] += (int16_t)(seen[source] - p->input_zero_point) * tap[i];
                }
            }
        }
    }
    for (int32_t i = 0; i < count; i++) {
        output[i] = tk_channel_output(&p->channels, first + i, sums[i]);
    }
}

static inline void tk_depthwise(const tk_depthwise_params *p, const int8_t *input, int8_t *output)
{
    const tk_window *w = &p->window;
    for (int32_t row = 0; row < w->rows.output; row++) {
        const tk_taps rows = tk_taps_at(&w->rows, row);
        for (int32_t column = 0; column < w->columns.output; column++) {
            const tk_taps columns = tk_taps_at(&w->columns, column);
            for (int32_t first = 0; first < w->output_channels; first += TK_CHANNEL_BLOCK) {
                const int32_t left = w->output_channels - first;
                const int32_t count = left < TK_CHANNEL_BLOCK ? left : TK_CHANNEL_BLOCK;
                tk_depthwise_block(p, input, rows, columns, first, count, output);
                output += count;
            }
        }
    }
}

#endif
