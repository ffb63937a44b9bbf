/* How f16 activations reach the MMA path's B fragments. Lane 4 g + t takes an octet of row g as
 * 16 bytes, and pair j of it is its B register in the octet's j-th mma. Columns past the end read
 * as zeros, so the main loop needs no tail. */
#pragma once

#include "cuda/matmul/block.cuh"

/* Decode: each warp loads its own x, along with its weights. */
template <class Shape, int Round>
struct DirectX {
    static constexpr bool SHARED = false;
    static constexpr int FRAGMENTS = Shape::ROWS / 8;
    u64 rows[FRAGMENTS];
    u32 end_column;
    Words<4> ring[Round][2][FRAGMENTS];

    DEVICE DirectX(const t4_matmul_params &p, const Work &work, u64 x) : end_column(work.end_column)
    {
        /* Lanes past the last row repeat it, which costs no further traffic. */
        UNROLL for (int i = 0; i < FRAGMENTS; i++)
        {
            u32 row = smaller(work.first_row + 8 * i + Shape::lane() / 4, p.m - 1);
            rows[i] = x + 2 * (u64)row * p.w.columns;
        }
    }

    DEVICE void fetch(int slot, u32 step)
    {
        u32 column = T4_STEP_COLUMNS * step + T4_LANE_COLUMNS * (Shape::lane() % 4);
        UNROLL for (int i = 0; i < FRAGMENTS; i++) UNROLL for (u32 half = 0; half < 2; half++)
        {
            ring[slot][half][i] = {};
            load_if(column + T4_OCTET * half < end_column, rows[i] + 2 * (u64)column + 16 * half,
                    ring[slot][half][i]);
        }
    }

    DEVICE Words<4> fragment(int slot, int half, int index) const
    {
        return ring[slot][half][index];
    }

    DEVICE void publish()
    {
    }
    DEVICE void wait()
    {
    }
};

/* Larger batches: the warps that differ only in N form a team. It loads a round of x into
 * registers, then into one of its two shared stages, with one barrier a round. Each team has a
 * barrier of its own, so one team's arithmetic fills another's waits.
 *
 * A stage is [step][row][8 octets]. Odd rows swap neighbouring octets, so that the two rows which
 * a quarter of a warp reads fall in different banks. */
template <class Shape, int Round>
struct SharedX {
    static constexpr bool SHARED = true;
    static constexpr u32 THREADS = WARP * Shape::WARPS_N;
    static constexpr u32 ROWS_APART = THREADS / 8;
    static constexpr int PIECES = Shape::ROWS / ROWS_APART;
    static constexpr u32 STEP_BYTES = 128 * Shape::ROWS, STAGE_BYTES = Round * STEP_BYTES;
    static_assert(PIECES * ROWS_APART == Shape::ROWS && ROWS_APART % 8 == 0,
                  "a team must share a step evenly");

    u64 first_row;
    u32 row_bytes;
    int rows_left;
    u32 end_column;
    u32 stage = STAGE_BYTES; /* the offset of the one that is being read */
    Words<4> ring[Round][PIECES];

    static DEVICE u32 team()
    {
        return Shape::WARPS_M * Shape::WAYS == 1 ? 0 : thread_index() / THREADS;
    }

    static DEVICE u32 address(u32 row, u32 octet)
    {
        return shared_base() + 2 * STAGE_BYTES * team() + 128 * row + 16 * (octet ^ row % 2);
    }

    DEVICE SharedX(const t4_matmul_params &p, const Work &work, u64 x)
        : row_bytes(2 * p.w.columns), end_column(work.end_column)
    {
        u32 own = thread_index() % THREADS / 8;
        u32 row = work.first_row + 8 * (own / 8 * Shape::WARPS_M + Shape::warp_m()) + own % 8;
        first_row = x + (u64)row * row_bytes;
        rows_left = p.m - row;
    }

    DEVICE void fetch(int slot, u32 step)
    {
        constexpr u32 apart = ROWS_APART * Shape::WARPS_M;
        u32 column = T4_STEP_COLUMNS * step + T4_OCTET * (thread_index() % 8);
        u64 first = first_row + 2 * (u64)column;
        UNROLL for (int i = 0; i < PIECES; i++)
        {
            ring[slot][i] = {};
            load_pinned_if(column < end_column && (int)(i * apart) < rows_left,
                           first + (u64)row_bytes * (i * apart), ring[slot][i]);
        }
    }

    DEVICE void publish()
    {
        stage = STAGE_BYTES - stage;
        u32 first = address(thread_index() % THREADS / 8, thread_index() % 8) + stage;
        UNROLL for (int slot = 0; slot < Round; slot++) UNROLL for (int i = 0; i < PIECES; i++)
            store_shared(first + STEP_BYTES * slot + 128 * ROWS_APART * i, ring[slot][i]);
    }

    DEVICE void wait()
    {
        sync_group<THREADS>(1 + team());
    }

    DEVICE Words<4> fragment(int slot, int half, int index) const
    {
        u32 first = address(Shape::lane() / 4, 2 * (Shape::lane() % 4) + half) + stage;
        return load_shared<4>(first + STEP_BYTES * slot + 128 * 8 * index);
    }
};
