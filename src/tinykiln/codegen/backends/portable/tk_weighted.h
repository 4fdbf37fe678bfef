/* What int8 layers with weights share. */
#ifndef TK_WEIGHTED_H
#define TK_WEIGHTED_H

#include <stdint.h>

#include "tk_fixed_point.h"

/* The arrays hold one value for each output channel. */
typedef struct {
    const int32_t *bias, *multipliers;
    const int8_t *shifts;
    int32_t zero_point, low, high;
} tk_channels;

static inline int32_t tk_dot(const int8_t *x, int32_t zero_point, const int8_t *weights,
                             int32_t count)
{
    /* At -O2, GCC vectorizes only loops of a known length. */
    int32_t sum = 0;
    for (; count >= 16; count -= 16, x += 16, weights += 16) {
        for (int i = 0; i < 16; i++) {
            sum += (int16_t)(x[i] - zero_point) * (int16_t)weights[i];
        }
    }
    for (int32_t i = 0; i < count; i++) {
        sum += (x[i] - zero_point) * weights[i];
    }
    return sum;
}

/* The output for a weighted sum. The compiler has proved that adding the bias cannot overflow. */
static inline int8_t tk_channel_output(const tk_channels *c, int32_t channel, int32_t sum)
{
    const int32_t steps =
        tk_rescale(sum + c->bias[channel], c->multipliers[channel], c->shifts[channel]);
    return tk_to_int8(steps, c->zero_point, c->low, c->high);
}

#endif
