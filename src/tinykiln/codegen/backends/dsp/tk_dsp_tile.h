/* The routines, generated for each shape, that compute every channel of a few output pixels. */
#ifndef TK_DSP_TILE_H
#define TK_DSP_TILE_H

#include <stddef.h>
#include <stdint.h>

#include "tk_assembly.h"

enum { TK_DSP_TILE_PIXELS = 3 };

/* A pixel's window: a run of adjacent bytes for each of its rows, `gap` bytes apart. */
typedef struct {
    const int8_t *start;
    int32_t gap;
} tk_dsp_source;

/* Reads all the windows, into `columns`, before it writes any output. */
typedef void tk_dsp_tile(
    const tk_dsp_source *sources, const uint32_t *weights, int8_t *out, void *columns);

#endif
