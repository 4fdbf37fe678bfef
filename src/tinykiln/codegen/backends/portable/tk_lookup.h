/* Any function of one int8 value. */
#ifndef TK_LOOKUP_H
#define TK_LOOKUP_H

#include <stdint.h>

typedef struct {
    int32_t count;
    const int8_t *table; /* The result for each input, from -128 up. */
} tk_lookup_params;

static inline void tk_lookup(const tk_lookup_params *p, const int8_t *input, int8_t *output)
{
    const int8_t *at_zero = p->table + 128;
    for (int32_t i = 0, count = p->count; i < count; i++) {
        output[i] = at_zero[input[i]];
    }
}

#endif
