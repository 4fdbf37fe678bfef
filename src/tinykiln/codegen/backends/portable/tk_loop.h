/* A walk over two strided arrays at once, one row at a time. */
#ifndef TK_LOOP_H
#define TK_LOOP_H

#include <stdint.h>

#define TK_ROW 4 /* The innermost axis, which kernels loop over themselves. */

typedef struct {
    int32_t shape[TK_ROW + 1], first[TK_ROW + 1], second[TK_ROW + 1];
} tk_loop;

/* `first` and `second` are where the current row starts in each array. */
typedef struct {
    int32_t index[TK_ROW], first, second;
} tk_cursor;

static inline void tk_first_row(tk_cursor *at)
{
    at->index[0] = at->index[1] = at->index[2] = at->index[3] = 0;
    at->first = at->second = 0;
}

/* Returns 0 after the last row. */
static inline int tk_next_row(const tk_loop *loop, tk_cursor *at)
{
    for (int axis = TK_ROW - 1; axis >= 0; axis--) {
        if (++at->index[axis] < loop->shape[axis]) {
            at->first += loop->first[axis];
            at->second += loop->second[axis];
            return 1;
        }
        at->index[axis] = 0;
        at->first -= loop->first[axis] * (loop->shape[axis] - 1);
        at->second -= loop->second[axis] * (loop->shape[axis] - 1);
    }
    return 0;
}

#endif
