/* The same values on another grid, where the input, the output or both are int16. */
#ifndef TK_REQUANTIZE_H
#define TK_REQUANTIZE_H

#include <stdint.h>

#include "tk_fixed_point.h"

typedef struct {
    int32_t count;
    int32_t input_bytes, output_bytes; /* of one element: 1 or 2 */
    int32_t input_zero_point, output_zero_point;
    tk_factor factor;
} tk_requantize_params;

static inline void tk_requantize(const tk_requantize_params *p, const void *input, void *output)
{
    for (int32_t i = 0; i < p->count; i++) {
        const int32_t x =
            p->input_bytes == 1 ? ((const int8_t *)input)[i] : ((const int16_t *)input)[i];
        const int32_t steps = tk_scale(x - p->input_zero_point, p->factor);
        if (p->output_bytes == 1) {
            ((int8_t *)output)[i] = tk_to_int8(steps, p->output_zero_point, INT8_MIN, INT8_MAX);
        } else {
            ((int16_t *)output)[i] = (int16_t)tk_clamp(steps, INT16_MIN, INT16_MAX);
        }
    }
}

#endif
