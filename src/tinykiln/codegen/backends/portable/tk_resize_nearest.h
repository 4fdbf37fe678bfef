/* Nearest-neighbour resizing, of any element type. */
#ifndef TK_RESIZE_NEAREST_H
#define TK_RESIZE_NEAREST_H

#include <stdint.h>

#include "tk_copy.h"

typedef struct {
    int32_t rows, columns, pixel_bytes;
    const int32_t *row_offsets, *column_offsets; /* Of each output's source, in bytes. */
} tk_resize_nearest_params;

static inline void tk_resize_nearest(const tk_resize_nearest_params *p, const void *input,
                                     void *output)
{
    for (int32_t row = 0; row < p->rows; row++) {
        for (int32_t column = 0; column < p->columns; column++) {
            const int32_t offset = p->row_offsets[row] + p->column_offsets[column];
            output = tk_copy_bytes(input, offset, p->pixel_bytes, output);
        }
    }
}

#endif
