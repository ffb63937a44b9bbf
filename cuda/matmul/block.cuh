/* How a block is cut into warps, and which part of the product it is working on. */
#pragma once

#include "cuda/matmul/params.h"
#include "cuda/ptx.cuh"

using namespace ptx;

/* A thread's part in one output tile over one split of K. */
struct Work {
    u32 thread;
    u32 lane;
    u32 warp_n;
    u32 k_slice;
    u32 output_tile;
    u32 split;
    u32 first_row;
    u32 first_tile;
    u32 first_step; /* of this warp's chain */
    u32 end_step;
    u32 loop_end; /* later, if the chain is short and other warps need it at their barriers */
};

/* A row of tilings.h. */
template <int BlockM, int ShortM, int WarpsN, int KSlices, int Round, int PutOff, int Pass,
          bool Tall>
struct Tiling {
    static constexpr int BLOCK_M = BlockM, SHORT_M = ShortM, WARPS_N = WarpsN, K_SLICES = KSlices,
                         ROUND = Round, PUT_OFF = PutOff, PASS = Pass;
    static constexpr u32 QUADS = WarpsN * T4_TILE_ROWS / 4; /* of four outputs, in a block's row */
    static constexpr bool SPLITS = KSlices != 0;            /* the others have slices enough */
    static constexpr bool ONE_SLICE = KSlices == 1;         /* in the order of summation */
    static constexpr bool TALL = Tall, CONVERTS_X = false, ROUTED = false;
    static_assert(KSlices || WarpsN == 1, "warps that share x need a fixed block");

    static DEVICE u32 k_slices()
    {
        return KSlices == 1 ? 1 : block_size() / (WARP * WarpsN);
    }
    static DEVICE u32 threads()
    {
        return WARP * WarpsN * k_slices();
    }
    static DEVICE u32 tile_rows(const t4_matmul_params &p)
    {
        return ShortM < BlockM ? p.tile_rows : BlockM;
    }
    static DEVICE u32 rows(const t4_matmul_params &p, const Work &work)
    {
        return smaller(tile_rows(p), p.m - work.first_row);
    }

    /* Where the sums of four outputs wait for the epilogue. The XOR spreads a fragment's rows,
     * which are two apart, over the banks. */
    static DEVICE u32 sums_address(u32 k_slice, u32 row, u32 quad)
    {
        return shared_base() + 16 * ((k_slice * Pass + row) * QUADS + (quad ^ (row & 6)));
    }
};

/* A barrier that tells whether any thread passed true. The vote shows ptxas that warps stay whole.
 */
DEVICE bool block_agrees(bool own)
{
    u32 any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, 0, p; "
                 "vote.sync.any.pred p, p, -1; selp.u32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"((u32)own)
                 : "memory");
    return any;
}

DEVICE void place_arrays(t4_packed &w, const t4_packed_arrays &arrays)
{
    w.codes = arrays.codes;
    w.scales = arrays.scales;
    w.bytes = arrays.bytes;
    w.table = arrays.table;
    w.exponents = arrays.exponents;
    w.bias = arrays.bias;
    w.scale_offset = arrays.scale_offset;
    w.exponent = arrays.exponent;
}

/* The product that has this item of a launch of several. The item becomes that product's own. */
DEVICE t4_matmul_params locate_part(const t4_joined_params &joined, u32 &item)
{
    u32 which = 0;
    UNROLL
    for (int i = 1; i < T4_MATMUL_PARTS; i++)
        which += item >= joined.parts[i].first_item;
    const t4_matmul_part &part = joined.parts[which];
    item -= part.first_item;
    t4_matmul_params p = joined.common;
    place_arrays(p.w, part.arrays);
    p.w.n = part.n;
    p.w.tiles = p.tiles_n = part.tiles;
    p.y.values = part.y;
    p.nans = part.nans;
    p.bias_dtype = part.bias_dtype;
    p.known_flags = part.known_flags;
    return p;
}

template <class Shape>
DEVICE Work locate(const t4_matmul_params &p, u32 item)
{
    /* Output tiles go down bands of this many, so that a wave shares both x and W in the L2. */
    constexpr u32 band_height = 8;
    Work work;
    /* Items are below 2^31. Depending on one keeps the compilers from hoisting all that follows out
     * of the persistent loop, where it would hold registers throughout. */
    work.thread = thread_index() + (item >> 31);
    work.lane = work.thread % WARP;
    work.warp_n = work.thread / WARP % Shape::WARPS_N;
    work.k_slice = Shape::K_SLICES == 1 ? 0 : work.thread / WARP / Shape::WARPS_N;
    if (Shape::K_SLICES > 1) /* shows ptxas that the warp's steps fit in uniform registers */
        work.k_slice = shuffle(work.k_slice, 0);
    u32 tile_m = 0, tile_n = item;
    work.output_tile = item;
    work.split = 0;
    /* Decode is short enough for a division to show. */
    if (Shape::SPLITS && p.splits > 1) {
        work.output_tile = tile_n = item / p.splits;
        work.split = item % p.splits;
    }
    if (Shape::TALL && p.tiles_m > 1) {
        u32 band_top = work.output_tile / (band_height * p.tiles_n) * band_height;
        u32 height = smaller(band_height, p.tiles_m - band_top);
        u32 in_band = work.output_tile - band_top * p.tiles_n;
        tile_m = band_top + in_band % height;
        tile_n = in_band / height;
    }
    work.first_row = tile_m * Shape::tile_rows(p);
    work.first_tile = tile_n * Shape::WARPS_N;
    work.first_step = (work.split * Shape::k_slices() + work.k_slice) * p.chain_steps;
    work.end_step = smaller(work.first_step + p.chain_steps, p.w.steps);
    work.loop_end = work.end_step;
    if (Shape::K_SLICES > 1)
        work.loop_end =
            work.first_step +
            smaller(p.chain_steps, p.w.steps - work.split * Shape::k_slices() * p.chain_steps);
    return work;
}
