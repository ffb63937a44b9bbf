/* How f16 activations reach the MMA path's B fragments. Lane 4 g + t takes a vec8 of row g as
 * 16 bytes, and pair j of it is its B register in the vec8's j-th mma. Rows past the last repeat
 * it or are zeros, which costs no further traffic. */
#pragma once

#include "cuda/matmul/pipeline.cuh"

constexpr u32 X_STEP_BYTES = 2 * T4_STEP_COLUMNS;

/* a b + c, in one instruction that the compiler will not take apart and keep in registers. */
DEVICE u64 wide_sum(u32 a, u32 b, u64 c)
{
    asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(c) : "r"(a), "r"(b));
    return c;
}

template <class Shape, int Round, bool Shared>
struct Activations;

/* Decode: each warp loads its own x, along with its weights. */
template <class Shape, int Round>
struct Activations<Shape, Round, false> {
    static constexpr int FRAGMENTS = Shape::BLOCK_M / 8;
    const t4_matmul_params &p;
    u64 rows[FRAGMENTS];
    Words<4> vec8s[2][2 * Round][FRAGMENTS];

    DEVICE Activations(const t4_matmul_params &params, const Work &work) : p(params)
    {
        UNROLL
        for (int i = 0; i < FRAGMENTS; i++) {
            u32 row = smaller(work.first_row + 8 * i + work.lane / 4, p.m - 1);
            rows[i] =
                settled(p.x + (u64)row * (2 * p.w.columns) + 2 * T4_LANE_COLUMNS * (work.lane % 4));
        }
    }

    DEVICE void next_plane()
    {
        UNROLL
        for (int i = 0; i < FRAGMENTS; i++)
            rows[i] += (u64)p.m * (2 * p.w.columns);
    }

    DEVICE void fetch(int set, u32 step)
    {
        UNROLL
        for (int i = 0; i < FRAGMENTS; i++) {
            u64 first = settled(rows[i] + (u64)step * X_STEP_BYTES);
            UNROLL
            for (int vec8 = 0; vec8 < 2 * Round; vec8++)
                vec8s[set][vec8][i] =
                    load_pinned<4>(first + vec8 / 2 * X_STEP_BYTES + vec8 % 2 * 16);
        }
    }

    DEVICE void clear(int set)
    {
        UNROLL
        for (int i = 0; i < 2 * Round * FRAGMENTS; i++)
            vec8s[set][i / FRAGMENTS][i % FRAGMENTS] = {};
    }

    DEVICE u32 arrive(int set) const
    {
        return zero_after(vec8s[set][0][0][0], p);
    }

    DEVICE Words<4> fragment(int set, int slot, int half, int index) const
    {
        return vec8s[set][2 * slot + half][index];
    }

    DEVICE void share() const
    {
    }
    DEVICE void finish() const
    {
    }
};

/* Larger batches: the warps of one slice of K form a team. It loads a round of x into registers,
 * then into one of its two shared stages, with one barrier a round. A barrier for each team is 5%
 * faster on Hopper, but compute-sanitizer then reports races at the block's next barrier.
 *
 * A stage is [step][row][8 vec8s]. Odd rows swap neighbouring vec8s, so that the two rows which
 * a quarter of a warp reads fall in different banks. */
template <class Shape, int Round>
struct Activations<Shape, Round, true> {
    static constexpr u32 THREADS = WARP * Shape::WARPS_N;
    static constexpr u32 ROWS_APART = THREADS / 8;
    static constexpr int PIECES = Shape::BLOCK_M / ROWS_APART;
    static constexpr u32 STEP_BYTES = X_STEP_BYTES * Shape::BLOCK_M,
                         STAGE_BYTES = Round * STEP_BYTES;
    static_assert(PIECES * ROWS_APART == Shape::BLOCK_M, "a team must share a step evenly");

    const t4_matmul_params &p;
    const Work &work;
    u64 plane;
    u32 own_rows; /* from this thread's first to the tile's end; 0 if that is beyond it */
    Words<4> vec8s[Round][PIECES] = {};

    u32 stored_at, read_at[2];

    /* Where registers allow, a shuffle keeps ptxas from working this out again at every step. */
    DEVICE u32 address(u32 row, u32 vec8) const
    {
        u32 address = shared_base() + 2 * STAGE_BYTES * work.k_slice + X_STEP_BYTES * row +
                      16 * (vec8 ^ row % 2);
        return Shape::BLOCK_M > 16 && Shape::BLOCK_M <= 64 ? shuffle_xor(address, 0) : address;
    }

    DEVICE Activations(const t4_matmul_params &params, const Work &its_work)
        : p(params), work(its_work)
    {
        u32 row = work.thread % THREADS / 8, rows = Shape::rows(p, work);
        own_rows = larger(rows, row) - row;
        plane = settled(p.x + 16 * (work.thread % 8) +
                        (u64)(work.first_row + smaller(row, rows - 1)) * (2 * p.w.columns));
        store_as(work.thread % 8);
        UNROLL
        for (int half = 0; half < 2; half++)
            read_at[half] = address(work.lane / 4, 2 * (work.lane % 4) + half);
    }

    /* Gives this thread's vec8 its place in a row. */
    DEVICE void store_as(u32 vec8)
    {
        stored_at = address(work.thread % THREADS / 8, vec8);
    }

    DEVICE void next_plane()
    {
        plane += (u64)p.m * (2 * p.w.columns);
    }

    /* From the last. */
    DEVICE void first_plane()
    {
        plane -= (u64)((p.planes - 1) * p.m) * (2 * p.w.columns);
    }

    DEVICE void fetch(int, u32 step)
    {
        u64 first = settled(plane + (u64)step * X_STEP_BYTES);
        UNROLL
        for (int slot = 0; slot < Round; slot++)
            vec8s[slot][0] = load_pinned<4>(first + slot * X_STEP_BYTES);
        UNROLL
        for (int i = 1; i < PIECES; i++) {
            u64 piece = wide_sum(p.w.columns, 2 * i * ROWS_APART, first);
            UNROLL
            for (int slot = 0; slot < Round; slot++)
                load_pinned_if(i * ROWS_APART < own_rows, piece + slot * X_STEP_BYTES,
                               vec8s[slot][i]);
        }
    }

    DEVICE void clear(int)
    {
        UNROLL
        for (int i = 0; i < Round * PIECES; i++)
            vec8s[i / PIECES][i % PIECES] = {};
    }

    /* The stores wait. With registers to spare, ptxas would put the next loads before them. */
    DEVICE u32 arrive(int set) const
    {
        u32 first = stored_at + set * STAGE_BYTES;
        UNROLL
        for (int i = 0; i < Round * PIECES; i++)
            store_shared(first + X_STEP_BYTES * ROWS_APART * i, vec8s[i / PIECES][i % PIECES]);
        return Shape::BLOCK_M >= 64 ? zero_after(vec8s[0][0][0], p) : 0;
    }

    DEVICE void share() const
    {
        sync_block();
    }

    DEVICE Words<4> fragment(int set, int slot, int half, int index) const
    {
        return load_shared<4>(read_at[half] + set * STAGE_BYTES + slot * STEP_BYTES +
                              index * 8 * X_STEP_BYTES);
    }

    /* What comes next reuses the stages. */
    DEVICE void finish() const
    {
        sync_block();
    }
};
