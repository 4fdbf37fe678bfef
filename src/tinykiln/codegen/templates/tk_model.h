/* What every generated model needs around its kernels. */
#ifndef TK_MODEL_H
#define TK_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define TK_ALIGNED(bytes) __attribute__((aligned(bytes)))
#else
#define TK_ALIGNED(bytes) /* Only the Arm kernels rely on it, and they need GCC or clang. */
#endif

typedef struct {
    void (*run)(uint8_t *arena);
    uint32_t output_offset, output_bytes;
} tk_layer;

/* Rounds ties away from zero and saturates. NaN gives -128. */
static inline int8_t tk_quantize(float value, float scale, int32_t zero_point)
{
    const float steps = value / scale;
    if (!(steps > -256.0f))
        return INT8_MIN;
    if (steps > 256.0f)
        return INT8_MAX;
    const int32_t whole = (int32_t)steps;
    const float rest = steps - (float)whole;
    const int32_t level = zero_point + whole + (rest >= 0.5f) - (rest <= -0.5f);
    return (int8_t)(level < INT8_MIN ? INT8_MIN : level > INT8_MAX ? INT8_MAX : level);
}

static inline float tk_dequantize(int8_t level, float scale, int32_t zero_point)
{
    return (float)(level - zero_point) * scale;
}

typedef struct {
    size_t size, channels;
    size_t channel_step; /* values in a row that share a channel */
    const float *gain, *offset; /* [channels] */
    const float *matrix, *bias; /* [size][size] and [size], or NULL */
} tk_preprocess_params;

static inline float tk_scale_channel(const tk_preprocess_params *p, const float *x, size_t index)
{
    const size_t channel = index / p->channel_step % p->channels;
    return x[index] * p->gain[channel] + p->offset[channel];
}

/* One element of matrix * (x * gain + offset) + bias. */
static inline float tk_preprocess(const tk_preprocess_params *p, const float *x, size_t index)
{
    if (p->matrix == NULL)
        return tk_scale_channel(p, x, index);
    float sum = p->bias[index];
    for (size_t i = 0; i < p->size; i++)
        sum += p->matrix[index * p->size + i] * tk_scale_channel(p, x, i);
    return sum;
}

#endif
