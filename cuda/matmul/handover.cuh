/* Which pieces of the work a block takes. A grid smaller than the work is persistent: it takes
 * `whole_waves` of items in turn. If it `hands_over`, the items that remain are then laid end to
 * end, and each block gets an equal share of their steps (McNaughton's wrap-around rule):
 *
 *     items    | 0       | 1       | 2       | 3       |
 *     blocks   | 0          | 1          | 2           |
 *
 * A block takes its share from right to left. So block 0 starts with the head of item 1 and leaves
 * the accumulators in global memory, long before block 1 comes to the tail and carries on from
 * them. Every sum keeps its order. A block that comes too early never waits: it starts the item
 * again. */
#pragma once

#include "cuda/matmul/pipeline.cuh"

/* Steps `from` to `to` of each of an item's chains. */
struct Piece {
    u32 item, from, to;
};

/* Its item is beyond the last once the block has done its share. */
template <bool MayHandOver>
DEVICE Piece piece_at(const t4_matmul_params &p, u32 turn)
{
    if (!MayHandOver || turn < p.whole_waves)
        return {turn * grid_size() + block_index(), 0, p.chain_steps};
    u32 first = p.whole_waves * grid_size(), begin = block_index() * p.share_steps;
    u32 end = smaller(begin + p.share_steps, (p.items - first) * p.chain_steps);
    u32 after = (end + p.chain_steps - 1) / p.chain_steps - (turn - p.whole_waves);
    u32 start = (after - 1) * p.chain_steps;
    if (begin >= end || start + p.chain_steps <= begin)
        return {p.items, 0, 0};
    return {first + after - 1, larger(begin, start) - start, smaller(end - start, p.chain_steps)};
}

/* The last split may be short. A cut beyond its end moves back, so that the tail keeps a round. */
template <class Shape>
DEVICE void fit_to_item(Piece &piece, const t4_matmul_params &p, const Work &work)
{
    if (!Shape::SPLITS)
        return;
    u32 last_cut = work.loop_end - work.first_step - 2;
    piece.from = smaller(piece.from, last_cut);
    if (piece.to < p.chain_steps)
        piece.to = smaller(piece.to, last_cut);
}

DEVICE void narrow_to(Work &work, const Piece &piece)
{
    work.end_step = smaller(work.end_step, work.first_step + piece.to);
    work.loop_end = smaller(work.loop_end, work.first_step + piece.to);
    work.first_step += piece.from;
}

/* What a block leaves for the next. Both count once, which returns the counter to 0. */
struct Handover {
    const t4_matmul_params &p;
    u32 giver;

    DEVICE void announce() const
    {
        sync_block();
        if (thread_index() == 0) {
            fence_device();
            atomic_count(p.handover_counters + 4 * giver, 1);
        }
        sync_warp();
    }

    DEVICE bool is_announced() const
    {
        bool is_second = false;
        if (thread_index() == 0) {
            is_second = atomic_count(p.handover_counters + 4 * giver, 1);
            fence_device();
        }
        return block_agrees(is_second);
    }

    /* Stores or loads one of a warp's `Sets` of accumulators, but for rows that x does not have.
     * Lanes with the same rows are side by side. */
    template <bool Stores, int Sets, int Fragments>
    DEVICE void move(float (&sums)[2][Fragments][4], int set, const Work &work, u32 rows) const
    {
        constexpr u32 set_bytes = 2 * Fragments * 16 * WARP;
        u32 warp = (giver * block_size() + work.thread) / WARP, t = work.lane % 4;
        u64 first =
            settled(p.handovers + (warp * Sets + set) * set_bytes + 16 * (8 * t + work.lane / 4));
        UNROLL
        for (int i = 0; i < 2 * Fragments; i++) {
            float(&c)[4] = sums[i % 2][i / 2];
            Words<4> words = {as_bits(c[0]), as_bits(c[1]), as_bits(c[2]), as_bits(c[3])};
            bool exists = 8 * (i / 2) + 2 * t < rows;
            if (!Stores)
                load_coherent_if(exists, first + 16 * WARP * i, words);
            else if (exists)
                store(first + 16 * WARP * i, words);
            UNROLL
            for (int j = 0; !Stores && j < 4; j++)
                c[j] = as_float(words[j]);
        }
    }
};
