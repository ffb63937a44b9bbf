/* How a block is cut into warps, and which part of the product it is working on. */
#pragma once

#include "cuda/matmul/params.h"
#include "cuda/ptx.cuh"

using namespace ptx;

/* A row of tilings.h. */
template <int Rows, int Tiles, int WarpsM, int WarpsN, int Ways, int Round, int Ahead, int Held,
          int Pass>
struct Tiling {
    static constexpr int ROWS = Rows, TILES = Tiles, WARPS_M = WarpsM, WARPS_N = WarpsN,
                         WAYS = Ways, ROUND = Round, AHEAD = Ahead, HELD = Held, PASS = Pass;
    static constexpr u32 BLOCK_ROWS = Rows * WarpsM;
    static constexpr u32 BLOCK_TILES = Tiles * WarpsN;
    static constexpr u32 BLOCK_QUADS = BLOCK_TILES * T4_TILE_ROWS / 4; /* of four outputs */
    static constexpr u32 PASS_ROWS = Pass * WarpsM;
    static_assert(Ways || WarpsM * WarpsN == 1, "warps that share x need a fixed block");

    static DEVICE u32 ways()
    {
        return Ways ? Ways : block_size() / WARP;
    }
    static DEVICE u32 threads()
    {
        return WARP * WarpsM * WarpsN * ways();
    }
    static DEVICE u32 lane()
    {
        return thread_index() % WARP;
    }
    static DEVICE u32 warp_n()
    {
        return thread_index() / WARP % WarpsN;
    }
    static DEVICE u32 warp_m()
    {
        return thread_index() / WARP / WarpsN % WarpsM;
    }
    static DEVICE u32 way()
    {
        return Ways == 1 ? 0 : thread_index() / WARP / (WarpsN * WarpsM);
    }

    /* Where the sums of four outputs wait for the epilogue. The XOR spreads a fragment's rows,
     * which are two apart, over the banks. */
    static DEVICE u32 sums_address(u32 way, u32 row, u32 quad)
    {
        return shared_base() + 16 * ((way * PASS_ROWS + row) * BLOCK_QUADS + (quad ^ (row & 6)));
    }
};

/* One output tile over one split of K. */
struct Work {
    u32 output_tile;
    u32 split;
    u32 first_row;
    u32 first_tile;
    u32 first_step;
    u32 end_step;
    u32 end_column;
};

template <class Shape>
DEVICE Work locate(const t4_matmul_params &p, u32 item)
{
    /* Output tiles go down bands of this many, so that a wave shares both x and W in the L2. */
    constexpr u32 band_height = 8;
    Work work;
    u32 tile_m = 0, tile_n = item;
    work.output_tile = item;
    work.split = 0;
    /* Decode is short enough for a division to show. */
    if (p.splits > 1) {
        work.output_tile = tile_n = item / p.splits;
        work.split = item % p.splits;
    }
    if (p.tiles_m > 1) {
        u32 band_top = work.output_tile / (band_height * p.tiles_n) * band_height;
        u32 height = smaller(band_height, p.tiles_m - band_top);
        u32 in_band = work.output_tile - band_top * p.tiles_n;
        tile_m = band_top + in_band % height;
        tile_n = in_band / height;
    }
    work.first_row = tile_m * Shape::BLOCK_ROWS;
    work.first_tile = tile_n * Shape::BLOCK_TILES;
    work.first_step = work.split * p.split_steps;
    work.end_step = smaller(work.first_step + p.split_steps, p.w.steps);
    work.end_column = smaller(work.end_step * T4_STEP_COLUMNS, p.w.columns);
    return work;
}

/* Steps in a round. Formats with larger steps take fewer, in about as many registers. */
template <class Shape, class Step>
DEVICE constexpr int round_steps()
{
    constexpr int four_bit_words = 12, words = sizeof(Step) / 4;
    int steps = Shape::ROUND * four_bit_words / (words > four_bit_words ? words : four_bit_words);
    return steps ? steps : 1;
}
