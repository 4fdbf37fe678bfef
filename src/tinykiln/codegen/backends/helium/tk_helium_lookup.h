/* A table look-up, or a clamp, which needs no table. */
#ifndef TK_HELIUM_LOOKUP_H
#define TK_HELIUM_LOOKUP_H

#include "tk_helium.h"

typedef struct {
    void (*run)(const int8_t *in, int8_t *out, const int8_t *table);
    const int8_t *table; /* indexed by the input's byte, read as unsigned */
} tk_helium_lookup_params;

static inline void tk_helium_lookup(const tk_helium_lookup_params *p, const int8_t *in, int8_t *out)
{
    p->run(in, out, p->table);
}

#endif
