/* Seeded random numbers that are the same on every machine. */
#ifndef T4_BASE_RANDOM_H
#define T4_BASE_RANDOM_H

#include <stdint.h>

typedef struct t4_random {
    uint64_t state; /* any value is a good seed */
} t4_random;

/* SplitMix64, with the constants of Steele, Lea and Flood as Vigna gives them. */
static inline uint64_t t4_random_bits(t4_random *random)
{
    uint64_t z = random->state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* In [0, bound). */
static inline uint32_t t4_random_below(t4_random *random, uint32_t bound)
{
    return (uint32_t)((t4_random_bits(random) >> 32) * bound >> 32);
}

/* Bell-shaped, with mean 0 and variance 1: a sum of four uniforms, so no libm is involved. */
static inline float t4_random_normal(t4_random *random)
{
    uint64_t bits = t4_random_bits(random);
    int sum = 0;
    for (int i = 0; i < 4; i++)
        sum += (int)(bits >> 16 * i & 0xffff);
    return (float)(sum - 2 * 0xffff) * (1.7320508f / 65536);
}

#endif
