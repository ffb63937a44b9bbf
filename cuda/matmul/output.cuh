/* Rounding f32 results to the output's type, storing them, and noting what left its range. */
#pragma once

#include "cuda/matmul/params.h"
#include "cuda/ptx.cuh"
#include "include/t4twin/flags.h"

using namespace ptx;

DEVICE u16 f32_to_bf16(float value)
{
    /* The only NaN here is 7fffffff, which the rounding would carry into the sign. */
    int limit = 0x7fff0000, signed_bits = (int)as_bits(value);
    u32 bits = signed_bits < limit ? signed_bits : limit;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

DEVICE void raise_flags(u64 address, u32 flags)
{
    if (flags && address)
        atomic_or(address, flags);
}

/* A kernel that never writes bf16, or f32, does without the code for it. */
template <bool Bf16, bool F32>
struct OutputOf {
    const t4_output_params &to;
    /* The greatest pattern with its sign shifted out, and the greatest of those negated, which is
     * the least that is not zero. */
    u32 largest = 0, least_negated = 0;

    /* Stores the first `valid` values from element `index` on; all at once if `aligned`. */
    template <int Count>
    DEVICE void put(u64 index, const float (&values)[Count], u32 valid, bool aligned)
    {
        if (aligned) {
            UNROLL
            for (int i = 0; i < Count; i++)
                note(values[i]);
            put_vector(index, values);
            return;
        }
        UNROLL
        for (u32 i = 0; i < Count; i++)
            if (i < valid)
                put_one(index + i, values[i]);
    }

    /* For a caller that knows the type, and that the quad is aligned. */
    DEVICE void put_f16(u64 index, const float (&values)[4])
    {
        UNROLL
        for (int i = 0; i < 4; i++)
            note(values[i]);
        store<2>(to.values + 2 * index, {pair_of(f32_to_f16(values[0]), f32_to_f16(values[1])),
                                         pair_of(f32_to_f16(values[2]), f32_to_f16(values[3]))});
    }

    DEVICE void put_one(u64 index, float value)
    {
        note(value);
        if (F32 && to.dtype == T4_KERNEL_F32)
            store<1>(to.values + 4 * index, {as_bits(value)});
        else
            store_u16(to.values + 2 * index, is_bf16() ? f32_to_bf16(value) : f32_to_f16(value));
    }

    DEVICE void finish(u32 known_flags = 0) const
    {
        /* The halfway points at each end of f16 and bf16, as f32 patterns. */
        bool f16 = to.dtype == T4_KERNEL_F16, bf16 = is_bf16();
        u32 overflows_from = f16 ? 0x477ff000 : bf16 ? 0x7f7f8000 : 0x7f800000;
        u32 underflows_to = f16 ? 0x33000000 : bf16 ? 0x00008000 : 0;
        raise_flags(to.flags,
                    known_flags | (largest >= 2 * overflows_from ? T4_FLAG_NOT_FINITE : 0) |
                        (least_negated > ~(2 * underflows_to) ? T4_FLAG_OUTPUT_UNDERFLOW : 0));
    }

    DEVICE bool is_bf16() const
    {
        return Bf16 && (F32 ? to.dtype == T4_KERNEL_BF16 : to.dtype != T4_KERNEL_F16);
    }

    DEVICE void note(float value)
    {
        u32 magnitude = as_bits(value) << 1;
        largest = larger(largest, magnitude);
        least_negated = larger(least_negated, -magnitude);
    }

    template <int Count>
    DEVICE void put_vector(u64 index, const float (&values)[Count]) const
    {
        Words<Count / 2> pairs;
        if (to.dtype == T4_KERNEL_F16) {
            UNROLL
            for (int i = 0; i < Count; i += 2)
                pairs[i / 2] = pair_of(f32_to_f16(values[i]), f32_to_f16(values[i + 1]));
            store(to.values + 2 * index, pairs);
        } else if (is_bf16()) {
            UNROLL
            for (int i = 0; i < Count; i += 2)
                pairs[i / 2] = pair_of(f32_to_bf16(values[i]), f32_to_bf16(values[i + 1]));
            store(to.values + 2 * index, pairs);
        } else {
            UNROLL
            for (int i = 0; i < Count; i += 4)
                store<4>(to.values + 4 * (index + i),
                         {as_bits(values[i]), as_bits(values[i + 1]), as_bits(values[i + 2]),
                          as_bits(values[i + 3])});
        }
    }
};

using Output = OutputOf<true, true>;
