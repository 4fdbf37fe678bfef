/* Depthwise convolution and pooling without padding, which need no scratch memory. */
#ifndef TK_HELIUM_CHANNELWISE_H
#define TK_HELIUM_CHANNELWISE_H

#include "tk_helium_padded_channelwise.h"

typedef tk_helium_padded_channelwise_params tk_helium_channelwise_params;

static inline void tk_helium_channelwise(const tk_helium_channelwise_params *p, const int8_t *in,
                                         int8_t *out)
{
    tk_helium_padded_channelwise(p, in, out, NULL);
}

#endif
