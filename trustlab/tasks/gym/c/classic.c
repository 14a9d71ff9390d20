// Gymnasium's classic-control tasks. The order and the precision of every operation decide the last bit, and
// are Gymnasium's: where it meets a float32, NumPy rounds the other operand to float32 too.

#include <math.h>
#include <stdbool.h>

#include "seeding.h"

typedef enum { CART_POLE, PENDULUM, MOUNTAIN_CAR, CONTINUOUS_CAR, ACROBOT } Task;

typedef struct {
  int64_t task, features, time_limit;
  int64_t hidden;  // A bit for each number that is left out of the observation.
  double keyword;  // The one that the task takes.
  // A row for each copy.
  double (*physics)[4];
  int64_t *ages;
  float *history;  // The actions of the present episode.
  uint32_t *checksums;
  // A row for each copy that is stepped.
  const int64_t *order;
  const float *actions;
  double *observations, *rewards;
  bool *terminated, *truncated;
  double *first;  // The observation after a reset.
} Copies;

// Python's x**2 calls pow, which now and then rounds otherwise than x*x. The compiler must not swap them.
static volatile float two = 2;
static double squared(double x) { return pow(x, two); }

static double within(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

static bool cart_pole(double *s, float action, bool pays_for_falling_only, double *reward) {
  const double pole = 0.1, mass = pole + 1, half_length = 0.5, moment = pole * half_length, dt = 0.02;
  double cosine = cos(s[2]), sine = sin(s[2]);
  double push = ((action == 1 ? 10 : -10) + moment * (s[3] * s[3]) * sine) / mass;
  double spin = (9.8 * sine - cosine * push) / (half_length * (4.0 / 3 - pole * (cosine * cosine) / mass));
  s[0] += dt * s[1];
  s[1] += dt * (push - moment * spin * cosine / mass);
  s[2] += dt * s[3];
  s[3] += dt * spin;
  bool fell = fabs(s[0]) > 2.4 || fabs(s[2]) > 24 * M_PI / 360;
  *reward = pays_for_falling_only ? -fell : 1;
  return fell;
}

static bool pendulum(double *s, float action, double gravity, double *reward) {
  float torque = within(action, -2, 2);
  double turned = fmod(s[0] + M_PI, 2 * M_PI);
  double tilt = (turned < 0 ? turned + 2 * M_PI : turned) - M_PI;
  *reward = -(squared(tilt) + 0.1 * squared(s[1]) + 0.001f * powf(torque, two));
  s[1] = within(s[1] + (3 * gravity / 2 * sin(s[0]) + 3 * torque) * 0.05, -8, 8);
  s[0] += s[1] * 0.05;
  return false;
}

static bool mountain_car(double *s, float action, double goal_velocity, double *reward) {
  s[1] = within(s[1] + ((action - 1) * 0.001 + cos(3 * s[0]) * -0.0025), -0.07, 0.07);
  s[0] = within(s[0] + s[1], -1.2, 0.6);
  if (s[0] == -1.2 && s[1] < 0) s[1] = 0;
  *reward = -1;
  return s[0] >= 0.5 && s[1] >= goal_velocity;
}

// Its state is float32, but for the place where an episode starts.
static bool continuous_car(double *s, float action, float goal_velocity, bool starts, double *reward) {
  float force = within(action, -1, 1), slope = 0.0025 * cos(starts ? 3 * s[0] : (float)(3 * s[0]));
  s[1] = within((float)s[1] + (force * 0.0015f - slope), -0.07f, 0.07f);
  s[0] = within((float)(s[0] + s[1]), -1.2f, 0.6f);
  if (s[0] == -1.2f && s[1] < 0) s[1] = 0;
  bool arrived = s[0] >= 0.45f && s[1] >= goal_velocity;
  *reward = 100 * arrived - (double)force * force * 0.1;
  return arrived;
}

// At s + dt * ahead. Both links have mass, length and inertia 1, with the mass halfway along.
static void acrobot_rates(const double *s, double dt, const double *ahead, double torque, double *rates) {
  double x[4];
  for (int i = 0; i < 4; i++) x[i] = ahead ? s[i] + dt * ahead[i] : s[i];
  double cosine = cos(x[1]), sine = sin(x[1]);
  double inertia = 0.25 + (1.25 + cosine) + 1 + 1, coupling = 0.25 + 0.5 * cosine + 1;
  double outer = 0.5 * 9.8 * cos(x[0] + x[1] - M_PI / 2);
  double inner = -0.5 * squared(x[3]) * sine - x[3] * x[2] * sine + 1.5 * 9.8 * cos(x[0] - M_PI / 2) + outer;
  rates[0] = x[2];
  rates[1] = x[3];
  rates[3] = (torque + coupling / inertia * inner - 0.5 * squared(x[2]) * sine - outer) /
             (1.25 - squared(coupling) / inertia);
  rates[2] = -(coupling * rates[3] + inner) / inertia;
}

static bool acrobot(double *s, float action, double *reward) {
  const double dt = 0.2, torque = within(action - 1, -1, 1);
  double k[4][4];  // Runge and Kutta's four slopes.
  acrobot_rates(s, 0, 0, torque, k[0]);
  for (int i = 1; i < 4; i++) acrobot_rates(s, i < 3 ? dt / 2 : dt, k[i - 1], torque, k[i]);
  for (int i = 0; i < 4; i++) s[i] += dt / 6 * (k[0][i] + 2 * k[1][i] + 2 * k[2][i] + k[3][i]);
  for (int i = 0; i < 2; i++) {
    while (s[i] > M_PI) s[i] -= 2 * M_PI;
    while (s[i] < -M_PI) s[i] += 2 * M_PI;
  }
  s[2] = within(s[2], -4 * M_PI, 4 * M_PI);
  s[3] = within(s[3], -9 * M_PI, 9 * M_PI);
  bool raised = -cos(s[0]) - cos(s[1] + s[0]) > 1;
  *reward = raised - 1;
  return raised;
}

// The state as float32, with each leading angle as its cosine and sine.
static void observe(const Copies *c, const double *s, double *shown) {
  int angles = c->task == ACROBOT ? 2 : c->task == PENDULUM;
  float whole[6];
  for (int i = 0; i < angles; i++) {
    whole[2 * i] = cos(s[i]);
    whole[2 * i + 1] = sin(s[i]);
  }
  for (int i = angles; i < 4; i++) whole[angles + i] = s[i];
  for (int i = 0, at = 0; at < c->features; i++)
    if (!(c->hidden >> i & 1)) shown[at++] = whole[i];
}

static uint32_t remainders[8][256];

__attribute__((constructor)) static void tabulate_remainders(void) {
  for (int byte = 0; byte < 256; byte++)
    for (uint32_t bit = 0, rest = byte; bit < 64; bit++)
      remainders[bit / 8][byte] = rest = rest >> 1 ^ (rest & 1) * 0xedb88320;
}

// zlib's CRC-32, eight bytes at a time.
static uint32_t checksum(uint32_t sum, const double *numbers, int count) {
  for (int i = 0; i < count; i++) {
    uint64_t bits = (union { double number; uint64_t bits; }){numbers[i]}.bits ^ ~sum;
    sum = ~0u;
    for (int byte = 0; byte < 8; byte++) sum ^= remainders[7 - byte][bits >> 8 * byte & 255];
  }
  return sum;
}

void reset(const Copies *c, int64_t copy, uint64_t seed) {
  Generator rng = generator((uint32_t[]){seed, seed >> 32}, 2);
  double *s = c->physics[copy];
  if (c->task == PENDULUM) {
    s[0] = uniform(&rng, -M_PI, M_PI);
    s[1] = uniform(&rng, -1, 1);
  } else if (c->task == MOUNTAIN_CAR || c->task == CONTINUOUS_CAR) {
    s[0] = uniform(&rng, -0.6, -0.4);
    s[1] = 0;
  } else {
    for (int i = 0; i < 4; i++)
      s[i] = c->task == ACROBOT ? (float)uniform(&rng, -0.1, 0.1) : uniform(&rng, -0.05, 0.05);
  }
  observe(c, s, c->first);
  c->ages[copy] = 0;
  c->checksums[copy] = checksum(0, c->first, c->features);
}

static bool advance(const Copies *c, double *s, float action, int64_t age, double *reward) {
  switch ((Task)c->task) {
    case CART_POLE: return cart_pole(s, action, c->keyword, reward);
    case PENDULUM: return pendulum(s, action, c->keyword, reward);
    case MOUNTAIN_CAR: return mountain_car(s, action, c->keyword, reward);
    case CONTINUOUS_CAR: return continuous_car(s, action, c->keyword, !age, reward);
    default: return acrobot(s, action, reward);
  }
}

// Steps the first `count` copies, or if `listed` those that `order` names. Returns whether an episode ended.
int step(const Copies *c, int count, int listed) {
  int ended = 0;
  for (int row = 0; row < count; row++) {
    int64_t copy = listed ? c->order[row] : row, age = c->ages[copy]++;
    double *shown = c->observations + row * c->features, *reward = c->rewards + row;
    if (age < c->time_limit) c->history[copy * c->time_limit + age] = c->actions[row];
    c->terminated[row] = advance(c, c->physics[copy], c->actions[row], age, reward);
    c->truncated[row] = age + 1 >= c->time_limit;
    observe(c, c->physics[copy], shown);
    c->checksums[copy] = checksum(checksum(c->checksums[copy], reward, 1), shown, c->features);
    ended |= c->terminated[row] | c->truncated[row];
  }
  return ended;
}
