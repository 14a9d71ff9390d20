/* A captured graph is a list of these, as graph/program.py encodes them. */
#pragma once
#include "vector.h"

typedef enum { FLOAT, DOUBLE, INTEGER, BOOLEAN, BYTE } Type;
static const Size BYTES[] = {4, 8, 8, 1, 1};

/* `offset` counts bytes, and `strides` elements. */
typedef struct {
    int32_t buffer, offset, type, strides[4];
} Operand;

/* Outputs come first among its `count` operands. A kernel is also given their addresses, as `at`. */
typedef struct {
    int32_t kernel, function, count, shape[4];
    Operand operands[];
} Instruction;

#define EACH_ROW(in)                           \
    for (Size i = 0; i < (in)->shape[0]; i++)  \
        for (Size j = 0; j < (in)->shape[1]; j++) \
            for (Size k = 0; k < (in)->shape[2]; k++)

INLINE char *element(const Operand *x, char *start, Size i, Size j, Size k, Size l) {
    return start + BYTES[x->type] * (i * x->strides[0] + j * x->strides[1] + k * x->strides[2] + l * x->strides[3]);
}

/* A double holds every whole number up to 2^53. */
INLINE double read_number(Type type, const char *from, Size at) {
    switch (type) {
        case FLOAT: return ((const float *)from)[at];
        case DOUBLE: return ((const double *)from)[at];
        case INTEGER: return ((const int64_t *)from)[at];
        default: return ((const uint8_t *)from)[at];
    }
}

INLINE void write_number(Type type, char *to, Size at, double x) {
    switch (type) {
        case FLOAT: ((float *)to)[at] = x; break;
        case DOUBLE: ((double *)to)[at] = x; break;
        case INTEGER: ((int64_t *)to)[at] = x; break;
        case BOOLEAN: ((uint8_t *)to)[at] = x != 0; break;
        default: ((uint8_t *)to)[at] = (int64_t)x;
    }
}
