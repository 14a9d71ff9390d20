/* Functions of up to three broadcast operands of any type, computed as floats or as doubles. */
#pragma once
#include "instruction.h"
#include "matrix.h"

INLINE Vec any_log(Vec x) {
    const Vec unusual = choose(x == 0, splat(-INFINITY), choose(x > 0, x, splat(NAN)));
    return choose((x > 0) & (x < INFINITY), vector_log(x), unusual);
}

/* The quotient makes up for the rounding of 1 + x. */
INLINE Vec any_log1p(Vec x) {
    const Vec sum = 1 + x;
    return choose((sum == 1) | (sum == INFINITY), x, any_log(sum) * (x / (sum - 1)));
}

INLINE double floored_remainder(double a, double b) {
    const double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* In the order of instructions.FUNCTIONS: each one's name, and its value for vectors and for doubles. */
#define FOR_BOTH(X)                                                                                     \
    X(COPY, a, a) X(PLUS, a + b, a + b) X(MINUS, a - b, a - b) X(TIMES, a * b, a * b) X(OVER, a / b, a / b) \
    X(ADD_PRODUCT, mad(b, c, a), a + b * c)                                                             \
    X(LERP, choose(magnitude(c) < 0.5f, mad(c, b - a, a), mad(c - 1, b - a, b)), a + c * (b - a))       \
    X(WHERE, choose(a != 0, b, c), a ? b : c) X(ABSOLUTE, magnitude(a), fabs(a))                        \
    X(LARGER, choose(b != b, b, at_least(a, b)), b != b || b > a ? b : a)                               \
    X(SMALLER, choose(b != b, b, at_most(a, b)), b != b || b < a ? b : a)                               \
    X(LESS, indicator(a < b), a < b) X(AT_MOST, indicator(a <= b), a <= b)                              \
    X(EQUAL, indicator(a == b), a == b) X(UNEQUAL, indicator(a != b), a != b)                           \
    X(ROOT, exact_root(a), sqrt(a)) X(EXP, vector_exp(a), exp(a))                                       \
    X(LOG, any_log(a), log(a)) X(LOG1P, any_log1p(a), log1p(a))                                         \
    X(APPLY_TANH, vector_tanh(a), tanh(a)) X(APPLY_RELU, activated(RELU_ACTIVATION, a), a < 0 ? 0 : a)  \
    X(UNDO_TANH, through(TANH_ACTIVATION, a, b), a * (1 - b * b))                                       \
    X(UNDO_RELU, through(RELU_ACTIVATION, a, b), b <= 0 ? 0 : a)
#define FOR_DOUBLES(X)                                                                         \
    X(POWER, , pow(a, b)) X(REMAINDER, , floored_remainder(a, b)) X(FLOOR, , floor(a))         \
    X(EXPM1, , expm1(a)) X(SINE, , sin(a)) X(COSINE, , cos(a)) X(ERF, , erf(a))

#define NAME(name, ...) name,
enum { FOR_BOTH(NAME) FOR_DOUBLES(NAME) };
#undef NAME

/* `moves[k]` is -1 for an input that is a row, and 0 for one that is a single vector. */
static void apply(int function, Size count, float *out, const float *const x[3], const Size moves[3]) {
    const float *first = x[0], *second = x[1], *third = x[2];
    const Size m0 = moves[0], m1 = moves[1], m2 = moves[2];
    Size at = 0;
#define STEP(value, n)                                                                               \
    {                                                                                                \
        const Vec a = load_some(first + (at & m0), n), b = load_some(second + (at & m1), n);         \
        const Vec c = load_some(third + (at & m2), n);                                               \
        (void)b, (void)c, store_some(out + at, n, value);                                            \
    }
#define CASE(name, value, unused)                           \
    case name:                                              \
        for (; at + LANES <= count; at += LANES) STEP(value, LANES) \
        if (at < count) STEP(value, count - at)             \
        break;
    switch (function) { FOR_BOTH(CASE) }
#undef CASE
#undef STEP
}

/* The switch is outside the loop, so that each type's loop is a plain one. */
#define BY_TYPE(type, LOOP) \
    switch (type) { case FLOAT: LOOP(FLOAT) break; case BOOLEAN: LOOP(BOOLEAN) break; default: LOOP(type) }

/* An operand whose rows aren't consecutive floats goes through a buffer, BLOCK numbers at a time. */
static void map_floats(const Instruction *in, char **at) {
    enum { BLOCK = 1024 };
    float buffers[4][BLOCK];
    const Operand *out = in->operands;
    EACH_ROW(in) for (Size done = 0; done < in->shape[3]; done += BLOCK) {
        const Size count = MIN(BLOCK, in->shape[3] - done);
        const float *x[3] = {buffers[1], buffers[2], buffers[3]};
        Size moves[3] = {0};
        for (int o = 1; o < in->count; o++) {
            const Operand *given = in->operands + o;
            const char *from = element(given, at[o], i, j, k, done);
            const Size stride = given->strides[3];
            moves[o - 1] = stride ? -1 : 0;
#define FETCH(type) for (Size l = 0; l < count; l++) buffers[o][l] = read_number(type, from, l * stride);
            if (!stride) store(buffers[o], splat(read_number(given->type, from, 0)));
            else if (stride == 1 && given->type == FLOAT) x[o - 1] = (const float *)from;
            else BY_TYPE(given->type, FETCH)
        }
        char *to = element(out, at[0], i, j, k, done);
        const Size stride = out->strides[3];
        const int direct = out->type == FLOAT && (stride == 1 || count == 1);
        apply(in->function, count, direct ? (float *)to : buffers[0], x, moves);
#define PUT(type) for (Size l = 0; l < count; l++) write_number(type, to, l * stride, buffers[0][l]);
        if (!direct) BY_TYPE(out->type, PUT)
    }
}
#undef FETCH
#undef PUT

static void map_doubles(const Instruction *in, char **at) {
    const Operand *x = in->operands;
    EACH_ROW(in) for (Size l = 0; l < in->shape[3]; l++) {
#define INPUT(o) (o < in->count ? read_number(x[o].type, element(x + o, at[o], i, j, k, l), 0) : 0)
        const double a = INPUT(1), b = INPUT(2), c = INPUT(3);
        double result = 0;
#define CASE(name, unused, value) case name: result = value; break;
        switch (in->function) { FOR_BOTH(CASE) FOR_DOUBLES(CASE) }
        write_number(x->type, element(x, at[0], i, j, k, l), 0, result);
    }
}
#undef CASE
#undef INPUT
