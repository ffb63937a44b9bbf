/* A block's part in a grouped matmul. See routing.h. */
#pragma once

#include "cuda/matmul/output.cuh"

/* A tiling whose kernel may be given a routing. */
template <class Base>
struct Routed : Base {
    static constexpr bool ROUTED = true;
};

DEVICE u32 expert_of(const t4_routing &routing, u32 choice)
{
    Words<2> index = load<2>(routing.choices + 8 * (u64)choice);
    return index[1] ? routing.count : smaller(index[0], routing.count);
}

DEVICE t4_group group_at(const t4_routing &routing, u32 index)
{
    if (!routing.groups)
        return {expert_of(routing, index), index, 1, 0};
    Words<4> words = load<4>(routing.groups + sizeof(t4_group) * index);
    return {words[0], words[1], words[2], 0};
}

/* The address of the expert's order of columns, or 0. */
DEVICE u64 inputs_of(const t4_routing &routing, u32 expert)
{
    if (expert >= routing.count)
        return 0;
    u64 trailer = routing.trailer + (u64)expert * routing.stride;
    u32 offset = load<1>(trailer + T4_TRAILER_INPUTS)[0];
    return offset ? trailer + T4_TRAILER_BYTES - routing.stride + offset : 0;
}

DEVICE u32 size_of(u32 dtype)
{
    return dtype == T4_KERNEL_F32 ? 4 : 2;
}

/* Whether the group has a product. If its choices are bad, this writes the block's zeros. */
template <class Shape>
DEVICE bool has_product(const t4_matmul_params &p, const t4_group &group)
{
    constexpr u32 width = Shape::WARPS_N * T4_TILE_ROWS;
    if (group.expert < p.routing.count)
        return true;
    NO_UNROLL
    for (u32 i = thread_index(); i < group.rows * width; i += block_size()) {
        u32 row = group.first_slot + i / width, n = block_index() * width + i % width;
        if (p.routing.groups)
            row = load<1>(p.routing.slots + 4 * (u64)row)[0];
        if (n < p.w.n)
            Output{p.y}.put_one((u64)row * p.w.n + n, 0);
        raise_flags(p.y.flags, i ? 0 : T4_FLAG_BAD_CHOICE);
    }
    return false;
}

/* Makes the product of expert 0 into the group's. */
template <int Pass>
DEVICE void narrow_to_group(t4_matmul_params &p, const t4_group &group)
{
    const t4_routing &routing = p.routing;
    u64 offset = (u64)group.expert * routing.stride, slot = group.first_slot;
    Words<4> pass = load<4>(routing.trailer + offset + Pass * sizeof(t4_expert_pass));
    t4_packed &w = p.w;
    w.codes += offset;
    w.scales += offset;
    w.bytes += w.bytes ? offset : 0;
    w.table += offset;
    w.exponents += offset;
    w.bias += w.bias ? (u64)group.expert * w.n * size_of(p.bias_dtype) : 0;
    w.scale_offset = as_float(pass[0]);
    w.exponent = (int)pass[1];
    p.nans = pass[2] ? w.codes + pass[2] : 0;
    p.known_flags = pass[3];
    p.m = group.rows;
    if (routing.groups) {
        p.x += slot * (2 * p.planes * w.columns);
        p.x_exponents += p.x_exponents ? 4 * slot : 0;
        p.y_rows = routing.slots + 4 * slot;
    } else {
        p.x += routing.choices_a_row == 1 ? slot * (2 * p.x_columns) : 0;
        p.y.values += slot * w.n * size_of(p.y.dtype);
    }
}
