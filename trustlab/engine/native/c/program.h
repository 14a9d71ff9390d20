/* Runs a captured graph, an instruction at a time. */
#pragma once
#include "adam.h"
#include "layers.h"
#include "pointwise.h"
#include "random.h"
#include "reductions.h"

/* As instructions.KERNELS. The last four end a program, and are what running it returns. */
typedef enum {
    MAP_FLOATS, MAP_DOUBLES, REDUCE, INDEX, PRODUCT, DOT_PRODUCTS, LAYER_NORM, LAYER_NORM_BACKWARD, ADAM,
    UNIFORM, NORMAL, COPY_BYTES, TORCH, GUARD, FINISHED, OTHER_BRANCH, NEEDS_PYTHON, FAILED
} Kernel;

/* A program with one run's memory. `torch` does the operation of that number, and returns whether it could. */
typedef struct {
    const int32_t *code;
    char *const *buffers;
    int (*torch)(int);
} Program;

/* A guard that fails leaves its number in `guard`, and jumps to code that undoes what has been changed. */
static Kernel run_program(const Program *program, Size *guard) {
    for (const Instruction *in = (const Instruction *)program->code, *next;; in = next) {
        char *at[8];
        for (int o = 0; o < in->count; o++) at[o] = program->buffers[in->operands[o].buffer] + in->operands[o].offset;
        next = (const Instruction *)(in->operands + in->count);
        switch ((Kernel)in->kernel) {
            case MAP_FLOATS: map_floats(in, at); break;
            case MAP_DOUBLES: map_doubles(in, at); break;
            case REDUCE: reduce(in, at); break;
            case INDEX: if (!move_by_index(in, at)) return FAILED; break;
            case PRODUCT: product(in, at); break;
            case DOT_PRODUCTS: dot_products(in, at); break;
            case LAYER_NORM: layer_norm(in, at); break;
            case LAYER_NORM_BACKWARD: layer_norm_backward(in, at); break;
            case ADAM:
                adam_step((float *)at[0], (float *)at[1], (float *)at[2], (float *)at[3], in->shape[0], 1,
                          read_number(in->operands[4].type, at[4], 0), (Tuning *)at[5], *(float *)at[6]);
                break;
            case UNIFORM: draw_uniform((Twister *)at[1], (float *)at[0], in->shape[0]); break;
            case NORMAL: draw_normal((Twister *)at[1], (float *)at[0], in->shape[0]); break;
            case COPY_BYTES: memmove(at[0], at[1], in->shape[0]); break;
            case TORCH: if (!program->torch(in->function)) return FAILED; break;
            case GUARD:
                if (read_number(in->operands->type, at[0], 0) != *(double *)at[1])
                    *guard = in->function, next = (const Instruction *)(program->code + in->shape[0]);
                break;
            default: return in->kernel;
        }
    }
}

/* Each run has a row of `width` programs, one for each branch that it has taken, and then NULL. */
typedef struct {
    const Program *const *rows;
    const uint8_t *idle;
    Size width, ending, guard;
} Branches;

/* Call number `at` is that of run `at / times`. Returns the first one that no program finished, or `stop`. */
Size run_calls(Branches *branches, Size at, Size stop, Size times) {
    const unsigned before = flush_subnormals();
    for (; at < stop; at++) {
        if (branches->idle[at / times]) continue;
        Kernel ending = OTHER_BRANCH;
        for (const Program *const *p = branches->rows + at / times * branches->width; *p && ending == OTHER_BRANCH; p++)
            ending = run_program(*p, &branches->guard);
        if ((branches->ending = ending) != FINISHED) break;
    }
    restore_subnormals(before);
    return at;
}
