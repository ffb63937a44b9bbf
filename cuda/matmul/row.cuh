/* Reading a row of the caller's x in the packing's order of columns, padded with zeros. */
#pragma once

#include "cuda/matmul/params.h"
#include "cuda/ptx.cuh"

using namespace ptx;

struct Row {
    const t4_stage_params &p;
    u32 index;
    u64 values;

    DEVICE u32 bits(u32 input) const
    {
        if (input >= p.k)
            return 0;
        return p.dtype == T4_KERNEL_F32 ? load<1>(values + 4 * (u64)input)[0]
                                        : load_u16(values + 2 * (u64)input);
    }

    DEVICE u32 input_of(u32 column) const
    {
        return p.inputs ? load<1>(p.inputs + 4 * (u64)column)[0] : column;
    }

    /* A vec8's bit patterns; with vector loads if the row is aligned and in order. */
    DEVICE Words<T4_VEC8> vec8(u32 column) const
    {
        Words<T4_VEC8> all;
        if (p.inputs || p.k % T4_VEC8) {
            UNROLL
            for (int i = 0; i < T4_VEC8; i++)
                all[i] = bits(input_of(column + i));
        } else if (column >= p.k) {
            all = {};
        } else if (p.dtype == T4_KERNEL_F32) {
            Words<4> halves[2] = {load<4>(values + 4 * (u64)column),
                                  load<4>(values + 4 * (u64)column + 16)};
            UNROLL
            for (int i = 0; i < T4_VEC8; i++)
                all[i] = halves[i / 4][i % 4];
        } else {
            Words<4> pairs = load<4>(values + 2 * (u64)column);
            UNROLL
            for (int i = 0; i < T4_VEC8; i++)
                all[i] = half_of(pairs[i / 2], i % 2);
        }
        return all;
    }

    DEVICE float value(u32 pattern) const
    {
        return as_float(p.dtype == T4_KERNEL_F32 ? pattern : pattern << 16);
    }
};

DEVICE Row row_at(const t4_stage_params &p, u32 index)
{
    return {p, index, p.x + (u64)index * p.k * (p.dtype == T4_KERNEL_F32 ? 4 : 2)};
}
