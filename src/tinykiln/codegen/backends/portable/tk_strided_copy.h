/* Slices and transposes, of any element type. Strides and offsets count bytes. */
#ifndef TK_STRIDED_COPY_H
#define TK_STRIDED_COPY_H

#include <stdint.h>

#include "tk_loop.h"

typedef struct {
    tk_loop loop; /* `first` walks the input, and `second` the output. */
    int32_t input_offset, output_offset;
} tk_strided_copy_params;

static inline void tk_strided_copy(const tk_strided_copy_params *p, const void *input, void *output)
{
    const int32_t count = p->loop.shape[TK_ROW];
    const int32_t from_step = p->loop.first[TK_ROW], to_step = p->loop.second[TK_ROW];
    tk_cursor at;
    tk_first_row(&at);
    do {
        const unsigned char *from = (const unsigned char *)input + (p->input_offset + at.first);
        unsigned char *to = (unsigned char *)output + (p->output_offset + at.second);
        for (int32_t i = 0; i < count; i++) {
            to[i * to_step] = from[i * from_step];
        }
    } while (tk_next_row(&p->loop, &at));
}

#endif
