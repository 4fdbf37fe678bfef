/* Each value held between two limits. */
#ifndef TK_CLAMP_EACH_H
#define TK_CLAMP_EACH_H

#include <stdint.h>

#include "tk_fixed_point.h"

typedef struct {
    int32_t count;
    int32_t low, high;
} tk_clamp_each_params;

static inline void tk_clamp_each(const tk_clamp_each_params *p, const int8_t *input, int8_t *output)
{
    const int32_t low = p->low, high = p->high;
    for (int32_t i = 0, count = p->count; i < count; i++) {
        output[i] = (int8_t)tk_clamp(input[i], low, high);
    }
}

#endif
