/* The geometry of convolutions and pools. Images are [rows][columns][channels]. */
#ifndef TK_WINDOW_H
#define TK_WINDOW_H

#include <stdint.h>

typedef struct {
    int32_t input, output, size, stride, dilation, pad;
} tk_axis;

typedef struct {
    tk_axis rows, columns;
    int32_t input_channels, output_channels;
} tk_window;

/* A window's taps first..end-1 lie inside the input, and tap t reads origin + t * dilation. */
typedef struct {
    int32_t origin, first, end;
} tk_taps;

static inline tk_taps tk_taps_at(const tk_axis *axis, int32_t position)
{
    tk_taps taps = {position * axis->stride - axis->pad, 0, axis->size};
    while (taps.first < taps.end && taps.origin + taps.first * axis->dilation < 0) {
        taps.first++;
    }
    while (taps.first < taps.end && taps.origin + (taps.end - 1) * axis->dilation >= axis->input) {
        taps.end--;
    }
    return taps;
}

/* The index of the first channel that tap (y, x) reads. */
static inline int32_t tk_tap_index(const tk_window *w, tk_taps rows, tk_taps columns, int32_t y,
                                   int32_t x)
{
    const int32_t row = rows.origin + y * w->rows.dilation;
    const int32_t column = columns.origin + x * w->columns.dilation;
    return (row * w->columns.input + column) * w->input_channels;
}

/* In a transposed convolution: the input position that `tap` takes to `position`, or -1. */
static inline int32_t tk_transposed_source(const tk_axis *axis, int32_t position, int32_t tap)
{
    const int32_t distance = position + axis->pad - tap * axis->dilation;
    if (distance < 0 || distance % axis->stride != 0 || distance / axis->stride >= axis->input) {
        return -1;
    }
    return distance / axis->stride;
}

/* Depthwise kernels sum this many channels at a time, so that their inner loop is contiguous. */
#define TK_CHANNEL_BLOCK 16

#endif
