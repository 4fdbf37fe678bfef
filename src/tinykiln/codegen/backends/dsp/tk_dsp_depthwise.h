/* Depthwise convolution. A generated routine copies one channel to a padded plane and
 * filters it there. */
#ifndef TK_DSP_DEPTHWISE_H
#define TK_DSP_DEPTHWISE_H

#include "tk_dsp_word.h"

typedef struct {
    void (*channel)(const int8_t *in, const uint32_t *weights, int8_t *out, void *plane);
    const uint32_t *weights;
    int32_t channel_words, channels, multiplier;
    int32_t plane_blocks, pad_value;
} tk_dsp_depthwise_params;

static inline void tk_dsp_depthwise(
    const tk_dsp_depthwise_params *p, const int8_t *in, int8_t *out, tk_word *plane)
{
    /* The routine never writes over the padding, so one filling serves every channel. */
    tk_dsp_fill(plane, (uint16_t)p->pad_value * 0x00010001u, p->plane_blocks);
    for (int32_t c = 0; c < p->channels; c++)
        p->channel(in + c / p->multiplier, p->weights + c * p->channel_words, out + c, plane);
}

#endif
