/* A matrix times one vector. */
#ifndef TK_HELIUM_DENSE_H
#define TK_HELIUM_DENSE_H

#include "tk_helium.h"

typedef struct {
    void (*run)(const int8_t *in, int8_t *out, const uint32_t *constants);
    const uint32_t *constants; /* for every eight outputs: biases, weights, multipliers, shifts */
} tk_helium_dense_params;

static inline void tk_helium_dense(const tk_helium_dense_params *p, const int8_t *in, int8_t *out)
{
    p->run(in, out, p->constants);
}

#endif
