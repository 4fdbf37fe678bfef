/* The arithmetic of the anomaly score. It gives the same bits on every core. */
#ifndef TK_ANOMALY_H
#define TK_ANOMALY_H

#define TK_LARGEST_SCORE 3.4028235e38f

/* Keeps a compiler from fusing a product into the next sum, which would round once less. */
static inline float tk_rounded(float value)
{
    const volatile float stored = value;
    return stored;
}

static inline float tk_add_square(float sum, float value)
{
    return sum + tk_rounded(value * value);
}

/* The greater of `excess` and how far `value` lies outside its range. NaN stays. */
static inline float tk_excess(float excess, float value, float low, float high)
{
    const float outside = value < low ? low - value : value - high;
    return outside > excess || outside != outside ? outside : excess;
}

/* NaN is above no threshold, so a broken input would pass for normal. */
static inline float tk_finite_score(float score)
{
    return score >= -TK_LARGEST_SCORE && score <= TK_LARGEST_SCORE ? score : TK_LARGEST_SCORE;
}

#endif
