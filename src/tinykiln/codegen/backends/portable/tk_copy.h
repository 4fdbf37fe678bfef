/* Bytes from one place to another, first to last. */
#ifndef TK_COPY_H
#define TK_COPY_H

#include <stdint.h>

typedef struct {
    int32_t bytes;
} tk_copy_params;

/* Returns the end of what it wrote. */
static inline void *tk_copy_bytes(const void *input, int32_t offset, int32_t count, void *output)
{
    const unsigned char *from = (const unsigned char *)input + offset;
    unsigned char *to = (unsigned char *)output;
    for (int32_t i = 0; i < count; i++) {
        to[i] = from[i];
    }
    return to + count;
}

static inline void tk_copy(const tk_copy_params *p, const void *input, void *output)
{
    tk_copy_bytes(input, 0, p->bytes, output);
}

#endif
