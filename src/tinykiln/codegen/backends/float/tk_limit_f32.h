/* The fused activations of float kernels. */
#ifndef TK_LIMIT_F32_H
#define TK_LIMIT_F32_H

#include <stdint.h>

static inline float tk_limit_f32(float x, float low, float high)
{
    x = x < low ? low : x;
    return x > high ? high : x;
}

#endif
