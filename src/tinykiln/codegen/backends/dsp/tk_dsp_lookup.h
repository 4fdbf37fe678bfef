/* Any function of one int8 value, by a routine generated for the count. */
#ifndef TK_DSP_LOOKUP_H
#define TK_DSP_LOOKUP_H

#include <stdint.h>

#include "tk_assembly.h"

typedef struct {
    void (*run)(const int8_t *in, int8_t *out, const int8_t *table);
    const int8_t *table; /* Indexed by the input's byte, read as unsigned. */
} tk_dsp_lookup_params;

static inline void tk_dsp_lookup(const tk_dsp_lookup_params *p, const int8_t *in, int8_t *out)
{
    p->run(in, out, p->table);
}

#endif
