/* The numbers that torch draws on a CPU, from the state that its generator gives and takes. */
#pragma once
#include "instruction.h"

/* Matsumoto and Nishimura's Mersenne Twister, and the second of a pair of normal numbers. */
typedef struct {
    uint64_t seed;
    int32_t left, seeded;
    uint64_t next, words[624];
    double unused, normal, also_unused;
    int32_t has_normal;
} Twister;

static uint32_t draw_word(Twister *t) {
    if (--t->left == 0) {
        for (int at = 0; at < 624; at++) {
            const uint32_t mixed = (t->words[at] & 0x80000000) | (t->words[at < 623 ? at + 1 : 0] & 0x7fffffff);
            t->words[at] = t->words[at < 227 ? at + 397 : at - 227] ^ (mixed >> 1) ^ (mixed & 1) * 0x9908b0df;
        }
        t->left = 624, t->next = 0;
    }
    uint32_t word = t->words[t->next++];
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    return word ^ (word >> 18);
}

static void draw_uniform(Twister *t, float *out, Size count) {
    for (Size at = 0; at < count; at++) out[at] = (draw_word(t) & 0xffffff) * 0x1p-24f;
}

static double draw_double(Twister *t) {
    const uint64_t high = draw_word(t);
    return ((high << 32 | draw_word(t)) & ((1ull << 53) - 1)) * 0x1p-53;
}

/* Box and Muller's transform of 16 uniform numbers, in place. */
static void make_normal(float *block) {
    for (int at = 0; at < 8; at++) {
        const float radius = sqrtf(-2 * logf(1 - block[at])), angle = 2 * (float)M_PI * block[at + 8];
        block[at] = radius * cosf(angle), block[at + 8] = radius * sinf(angle);
    }
}

static void draw_normal(Twister *t, float *out, Size count) {
    if (count >= 16) {
        draw_uniform(t, out, count);
        for (Size at = 0; at + 16 <= count; at += 16) make_normal(out + at);
        if (count % 16) draw_uniform(t, out + count - 16, 16), make_normal(out + count - 16);
        return;
    }
    for (Size at = 0; at < count; at++) {
        if (t->has_normal) {
            out[at] = t->normal, t->normal = 0;
        } else {
            const double angle = 2 * M_PI * draw_double(t), radius = sqrt(-2 * log1p(-draw_double(t)));
            out[at] = radius * cos(angle), t->normal = radius * sin(angle);
        }
        t->has_normal = !t->has_normal;
    }
}
