/* tanh, exp and log on vectors, to a few units in the last place. Each passes on a NaN. */
#pragma once
#include "vector.h"

/* A minimax rational function of degrees 9 and 8. Past 8.7, tanh is within a rounding of 1. */
INLINE Vec vector_tanh(Vec x) {
    x = clamp(x, -8.7f, 8.7f);
    Vec s = x * x;
    Vec p = mad(splat(1.396207720e-08f), s, splat(2.104375821e-05f));
    Vec q = mad(splat(8.023892708e-07f), s, splat(3.328756614e-04f));
    p = mad(p, s, splat(3.521938516e-03f));
    q = mad(q, s, splat(2.597722471e-02f));
    p = mad(p, s, splat(1.340321498e-01f));
    q = mad(q, s, splat(4.673653956e-01f));
    return x * mad(p, s, splat(1)) / mad(q, s, splat(1));
}

/* ln 2 in two parts, the first short enough that its product with an exponent is exact. */
static const float LN2_HIGH = 0.693359375f, LN2_LOW = -2.12194440e-4f;

/* 2^n exp(r), by Taylor's series in r. Zero below -87.7 and infinite above 88.4. */
INLINE Vec vector_exp(Vec x) {
    const Vec rounder = splat(12582912.0f + 127); /* Adding it leaves the biased n in the low bits. */
    x = clamp(x, -88.0f, 89.0f);
    Vec shifted = mad(x, splat(1.442695041f), rounder), n = shifted - rounder;
    Vec r = mad(n, splat(-LN2_LOW), mad(n, splat(-LN2_HIGH), x));
    Vec sum = splat(1.0f / 5040);
    static const float series[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    UNROLLED for (int k = 0; k < 7; k++) sum = mad(sum, r, splat(series[k]));
    return sum * (Vec)(((Ints)shifted & 255) << 23);
}

/* For positive normal x = 2^n m: n ln 2 + 2 atanh((m - 1) / (m + 1)). */
INLINE Vec vector_log(Vec x) {
    const int32_t root_of_half = 0x3f3504f3;
    Ints bits = ((Ints)x & INT32_MAX) - root_of_half;
    Vec n = __builtin_convertvector(bits >> 23, Vec), m = (Vec)((bits & 0x7fffff) + root_of_half);
    Vec t = (m - 1) / (m + 1), s = t * t, sum = splat(2.0f / 9);
    static const float series[] = {2.0f / 7, 2.0f / 5, 2.0f / 3, 2};
    UNROLLED for (int k = 0; k < 4; k++) sum = mad(sum, s, splat(series[k]));
    return mad(n, splat(LN2_HIGH), mad(n, splat(LN2_LOW), sum * t)) + (x - x);
}
