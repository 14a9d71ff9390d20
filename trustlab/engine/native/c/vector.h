/* The widest vector of floats that the target has. Everything that names an instruction set is here.
 *
 * The library is built with -ffp-contract=off and fuses only through mad(), so a number's bits depend
 * on the operations written and never on which loop, lane or address it went through. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(n, unit) (((n) + (unit) - 1) / (unit) * (unit))

/* BLOCK_VECTORS x BLOCK_ROWS sums, with their operands, fill the registers. */
#if defined(__AVX512F__)
#define INSTRUCTIONS "avx512"
enum { BLOCK_VECTORS = 4, BLOCK_ROWS = 6 };
#define LANES 16
#elif defined(__AVX2__) && defined(__FMA__)
#define INSTRUCTIONS "avx2"
enum { BLOCK_VECTORS = 2, BLOCK_ROWS = 6 };
#define LANES 8
#elif defined(__aarch64__)
#define INSTRUCTIONS "neon"
enum { BLOCK_VECTORS = 4, BLOCK_ROWS = 4 };
#define LANES 4
#else
#define INSTRUCTIONS "baseline"
enum { BLOCK_VECTORS = 2, BLOCK_ROWS = 4 };
#define LANES 4
#endif

#define EACH_OF_4(f, s, at) f(at, s), f(at + 1, s), f(at + 2, s), f(at + 3, s)
#if LANES == 16
#define EACH_LANE(f, s) EACH_OF_4(f, s, 0), EACH_OF_4(f, s, 4), EACH_OF_4(f, s, 8), EACH_OF_4(f, s, 12)
#elif LANES == 8
#define EACH_LANE(f, s) EACH_OF_4(f, s, 0), EACH_OF_4(f, s, 4)
#else
#define EACH_LANE(f, s) EACH_OF_4(f, s, 0)
#endif

typedef int64_t Size;
typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef float LooseVec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

#define SAME(lane, x) x
#define LANE_NUMBER(lane, unused) lane
INLINE Vec splat(float x) { return (Vec){EACH_LANE(SAME, x)}; }
INLINE Vec load(const float *from) { return *(const LooseVec *)from; }
INLINE void store(float *to, Vec x) { *(LooseVec *)to = x; }
INLINE Vec choose(Ints mask, Vec yes, Vec no) { return (Vec)((mask & (Ints)yes) | (~mask & (Ints)no)); }
INLINE Vec only(Ints mask, Vec x) { return (Vec)(mask & (Ints)x); }
INLINE Vec indicator(Ints mask) { return only(mask, splat(1)); }
INLINE Vec magnitude(Vec x) { return (Vec)((Ints)x & INT32_MAX); }
INLINE Ints first_lanes(Size count) { return (Ints){EACH_LANE(LANE_NUMBER, 0)} < (int32_t)count; }

/* The first `count` numbers, which may be more or fewer than a vector holds. The other lanes read as zero. */
INLINE Vec load_some(const float *from, Size count) {
    if (count >= LANES) return load(from);
#if LANES == 16
    return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif LANES == 8
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
    Vec x = splat(0);
    for (Size lane = 0; lane < count; lane++) x[lane] = from[lane];
    return x;
#endif
}

INLINE void store_some(float *to, Size count, Vec x) {
    if (count >= LANES) store(to, x);
    else UNROLLED for (int lane = 0; lane < LANES - 1; lane++) if (lane < count) to[lane] = x[lane];
}

/* mad() is a * b + c. at_most() and at_least() pass on a NaN in x. */
#if LANES == 16
INLINE Vec mad(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vec at_most(Vec x, Vec limit) { return _mm512_min_ps(limit, x); }
INLINE Vec at_least(Vec x, Vec limit) { return _mm512_max_ps(limit, x); }
/* The exact instruction would be Adam's bottleneck: refine the estimate by one Newton step instead. */
INLINE Vec root(Vec x) {
    Vec inverse = _mm512_rsqrt14_ps(at_least(x, splat(1e-37f))), guess = x * inverse;
    return mad(mad(-guess, guess, x), 0.5f * inverse, guess);
}
#elif LANES == 8
INLINE Vec mad(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vec at_most(Vec x, Vec limit) { return _mm256_min_ps(limit, x); }
INLINE Vec at_least(Vec x, Vec limit) { return _mm256_max_ps(limit, x); }
INLINE Vec root(Vec x) { return _mm256_sqrt_ps(x); }
#elif defined(__aarch64__)
INLINE Vec mad(Vec a, Vec b, Vec c) { return (Vec)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
INLINE Vec at_most(Vec x, Vec limit) { return (Vec)vminq_f32((float32x4_t)x, (float32x4_t)limit); }
INLINE Vec at_least(Vec x, Vec limit) { return (Vec)vmaxq_f32((float32x4_t)x, (float32x4_t)limit); }
INLINE Vec root(Vec x) { return (Vec)vsqrtq_f32((float32x4_t)x); }
#else
INLINE Vec mad(Vec a, Vec b, Vec c) { return a * b + c; }
INLINE Vec at_most(Vec x, Vec limit) { return choose(x > limit, limit, x); }
INLINE Vec at_least(Vec x, Vec limit) { return choose(x < limit, limit, x); }
INLINE Vec root(Vec x) { return (Vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
#endif

#if LANES == 16
INLINE Vec exact_root(Vec x) { return _mm512_sqrt_ps(x); }
#else
INLINE Vec exact_root(Vec x) { return root(x); }
#endif

INLINE Vec clamp(Vec x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }

INLINE float total(Vec x) {
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += x[lane];
    return sum;
}

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif
#define LOW_HALVES(lane, s) ((lane) & (s) ? (lane) - (s) + LANES : (lane))
#define HIGH_HALVES(lane, s) ((lane) & (s) ? (lane) + LANES : (lane) + (s))
#define EXCHANGE(rows, s)                                             \
    UNROLLED for (int r = 0; r < LANES; r++) if (!(r & s)) {          \
        Vec a = rows[r], b = rows[r + s];                             \
        rows[r] = SHUFFLE(a, b, EACH_LANE(LOW_HALVES, s));            \
        rows[r + s] = SHUFFLE(a, b, EACH_LANE(HIGH_HALVES, s));       \
    }
#define FOLD(rows, s)                                                                                  \
    UNROLLED for (int r = 0; r < s; r++) {                                                             \
        Vec a = rows[r], b = rows[r + s];                                                              \
        rows[r] = SHUFFLE(a, b, EACH_LANE(LOW_HALVES, s)) + SHUFFLE(a, b, EACH_LANE(HIGH_HALVES, s));  \
    }
#if LANES == 16
#define EACH_HALVING(step, rows) step(rows, 8) step(rows, 4) step(rows, 2) step(rows, 1)
#elif LANES == 8
#define EACH_HALVING(step, rows) step(rows, 4) step(rows, 2) step(rows, 1)
#else
#define EACH_HALVING(step, rows) step(rows, 2) step(rows, 1)
#endif

INLINE void transpose_square(Vec rows[LANES]) { EACH_HALVING(EXCHANGE, rows) }

/* Lane r of the result is the sum of rows[r]. */
INLINE Vec totals(Vec rows[LANES]) {
    EACH_HALVING(FOLD, rows)
    return rows[0];
}

/* Adam's moments decay into subnormal numbers, which cost x86 a hundred cycles each: treat them as zero. */
#if defined(__x86_64__)
INLINE unsigned flush_subnormals(void) {
    unsigned before = _mm_getcsr();
    _mm_setcsr(before | 0x8040);
    return before;
}
INLINE void restore_subnormals(unsigned before) { _mm_setcsr(before); }
#else
INLINE unsigned flush_subnormals(void) { return 0; }
INLINE void restore_subnormals(unsigned before) { (void)before; }
#endif
