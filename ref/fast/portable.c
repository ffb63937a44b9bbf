/* The loops for any processor, in the vector extensions of GCC and clang. */
#define BYTES 16
#define TARGET
#define LOOPS t4_portable_loops
#include "ref/fast/vectors.def"

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

INLINE ints load_codes(const uint8_t *codes)
{
    return (ints){codes[0], codes[1], codes[2], codes[3]};
}

/* A piece is 16 bytes. Those of a wider vector are `stride` bytes apart. */
INLINE floats load_pieces(const char *first, int64_t stride)
{
    (void)stride;
    return load(first);
}

/* Elements of `size` bytes from a and b in turn, out of one half of each piece. */
INLINE floats interleave(floats a, floats b, int size, int half)
{
    if (size == 2)
        return (floats)(half ? SHUFFLE((shorts)a, (shorts)b, 4, 12, 5, 13, 6, 14, 7, 15)
                             : SHUFFLE((shorts)a, (shorts)b, 0, 8, 1, 9, 2, 10, 3, 11));
    return (floats)(half ? SHUFFLE((ints)a, (ints)b, 2, 6, 3, 7)
                         : SHUFFLE((ints)a, (ints)b, 0, 4, 1, 5));
}

/* One half of the vector, extended with zeros. */
INLINE words widen_bits(shorts values, int half)
{
    return (words)interleave((floats)values, (floats)values, 2, half) >> 16;
}

/* Here and in store_f16, a NaN becomes any NaN. */
INLINE floats widen_f16(shorts values, int half)
{
    words bits = widen_bits(values, half);
    ints magnitude = (ints)bits & 0x7fff, normal = (magnitude << 13) + ((127 - 15) << 23);
    floats subnormal = __builtin_convertvector(magnitude, floats) * 0x1p-24f;
    ints wide = choose(magnitude < 0x400, (ints)subnormal, normal);
    return (floats)(wide | ((magnitude >= 0x7c00) & 0x7f800000) | (ints)(bits >> 15 << 31));
}

INLINE void store_f16(uint16_t *halves, floats values)
{
    words magnitude = (words)values & INT32_MAX;
    words normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* The last bit of 1/2 is 2^-24, as a subnormal f16's is. */
    ints subnormal = (ints)((floats)magnitude + 0.5f) - (ints)all(0.5f);
    ints bits = choose((floats)magnitude < 0x1p-14f, subnormal, (ints)normal);
    bits = choose((floats)magnitude < 0x1p16f, bits, 0x7c00 | (((ints)magnitude > 0x7f800000) & 1));
    bits |= (ints)((words)values >> 31 << 15);
    UNROLL
    for (int i = 0; i < LANES; i++)
        halves[i] = (uint16_t)bits[i];
}

INLINE floats rounded_to_f16(floats values)
{
    uint16_t halves[2 * LANES] = {0};
    store_f16(halves, values);
    return widen_f16((shorts)load(halves), 0);
}

INLINE floats look_up(const float table[16], ints codes)
{
    return (floats){table[codes[0]], table[codes[1]], table[codes[2]], table[codes[3]]};
}

INLINE shorts look_up_shorts(const uint16_t table[16], const uint8_t *codes)
{
    shorts values = {0};
    UNROLL
    for (int i = 0; i < 2 * LANES; i++)
        values[i] = (int16_t)table[codes[i]];
    return values;
}

INLINE shorts larger_shorts(shorts a, shorts b)
{
    return (shorts)choose((ints)(a > b), (ints)a, (ints)b);
}

INLINE ints larger_ints(ints a, ints b)
{
    return choose(a > b, a, b);
}

INLINE floats fused(floats a, floats b, floats c)
{
    UNROLL
    for (int i = 0; i < LANES; i++)
        c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}

/* With the 25th significant bit cleared, rounding to nearest goes toward zero. */
INLINE floats toward_zero(ints sums)
{
    ints sign = sums >> 31, magnitude = (sums ^ sign) - sign;
    return __builtin_convertvector(((magnitude & ~(magnitude >> 24)) ^ sign) - sign, floats);
}

#include "ref/fast/loops.def"
