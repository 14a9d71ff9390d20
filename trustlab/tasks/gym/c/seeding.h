// NumPy's default generator: a SeedSequence that seeds O'Neill's PCG64. NumPy promises that neither changes.

#include <stdint.h>

enum { POOL = 4 };

static uint32_t scramble(uint32_t value, uint32_t *hash, uint32_t multiplier) {
  value ^= *hash;
  value *= *hash *= multiplier;
  return value ^ value >> 16;
}

static void stir(uint32_t *pooled, uint32_t value, uint32_t *hash) {
  uint32_t mixed = 0xca01f9dd * *pooled - 0x4973f715 * scramble(value, hash, 0x931e8875);
  *pooled = mixed ^ mixed >> 16;
}

// Fills `words` from a whole number, given as its digits in base 2^32 with the lowest first.
static void spread(const uint32_t *digits, int length, uint32_t *words, int64_t count) {
  uint32_t pool[POOL], hash = 0x43b0d7e5;
  while (length && !digits[length - 1]) length--;
  for (int i = 0; i < POOL; i++) pool[i] = scramble(i < length ? digits[i] : 0, &hash, 0x931e8875);
  for (int from = 0; from < POOL; from++)
    for (int to = 0; to < POOL; to++)
      if (from != to) stir(pool + to, pool[from], &hash);
  for (int from = POOL; from < length; from++)
    for (int to = 0; to < POOL; to++) stir(pool + to, digits[from], &hash);
  hash = 0x8b51f9dd;
  for (int64_t i = 0; i < count; i++) words[i] = scramble(pool[i % POOL], &hash, 0x58f38ded);
}

void seed_words(uint64_t seed, uint32_t *words, int64_t count) {
  spread((uint32_t[]){seed, seed >> 32}, 2, words, count);
}

typedef unsigned __int128 Wide;
typedef struct {
  Wide state, increment;
} Generator;

static uint64_t draw(Generator *rng) {
  rng->state = rng->state * ((Wide)0x2360ed051fc65da4 << 64 | 0x4385df649fccf645) + rng->increment;
  uint64_t folded = rng->state >> 64 ^ rng->state;
  int turn = rng->state >> 122;
  return folded >> turn | folded << (-turn & 63);
}

static Wide joined(const uint32_t *words) {
  return (Wide)words[1] << 96 | (Wide)words[0] << 64 | (Wide)words[3] << 32 | words[2];
}

static Generator generator(const uint32_t *digits, int length) {
  uint32_t words[8];
  spread(digits, length, words, 8);
  Wide increment = joined(words + 4) << 1 | 1;
  Generator rng = {increment + joined(words), increment};
  draw(&rng);
  return rng;
}

static double uniform(Generator *rng, double low, double high) {
  return low + (high - low) * ((draw(rng) >> 11) * 0x1p-53);
}

// Of the generator seeded with a SHA-256 digest, read with its highest byte first.
uint64_t first_draw(const uint8_t *digest) {
  uint32_t digits[8] = {0};
  for (int i = 0; i < 32; i++) digits[i / 4] |= (uint32_t)digest[31 - i] << 8 * (i % 4);
  Generator rng = generator(digits, 8);
  return draw(&rng);
}
