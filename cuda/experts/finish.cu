/* What follows a grouped matmul's products. The contract is in ref/experts/grouped.h. */
#include "cuda/experts/params.h"
#include "cuda/layers/silu.cuh"
#include "cuda/layers/strip.cuh"
#include "cuda/matmul/bias.cuh"
#include "cuda/matmul/routed.cuh"

namespace
{

/* A thread's vec8 of y. Where rows are not whole vec8s, it goes an element at a time. */
struct Place {
    const t4_finish_params &p;
    u32 row, column;

    DEVICE bool is_whole() const
    {
        return p.width % T4_VEC8 == 0;
    }
    DEVICE u32 valid() const
    {
        return smaller(T4_VEC8, p.width - column);
    }

    DEVICE RawVec8 fetch_whole(u64 index) const
    {
        u64 address = p.products + index * size_of(p.y.dtype);
        RawVec8 raw = {load<4>(address), {}};
        load_if(p.y.dtype == T4_KERNEL_F32, address + 16, raw.second);
        return raw;
    }

    DEVICE Vec8 fetch(u64 index, u32 count) const
    {
        if (is_whole())
            return fetch_whole(index).widen(p.y.dtype);
        Vec8 values;
        UNROLL
        for (u32 i = 0; i < T4_VEC8; i++)
            values.at[i] = i < count ? element(p.products, p.y.dtype, index + i) : 0;
        return values;
    }
};

template <class Compute>
DEVICE void finish(const t4_finish_params &p, Compute compute)
{
    Output output{p.y};
    u32 vec8s = (p.width + T4_VEC8 - 1) / T4_VEC8;
    NO_UNROLL
    for (u32 i = block_index() * block_size() + thread_index(); i < p.rows * vec8s;
         i += grid_size() * block_size()) {
        Place at{p, i / vec8s, i % vec8s * T4_VEC8};
        output.put((u64)at.row * p.width + at.column, compute(at).at, at.valid(), at.is_whole());
    }
    output.finish();
}

DEVICE float score_of(const t4_finish_params &p, u32 choice)
{
    return p.scores ? element(p.scores, p.scores_dtype, choice) : 1;
}

DEVICE void add_choice(Vec8 &sum, float score, const Vec8 &product)
{
    UNROLL
    for (int i = 0; i < T4_VEC8; i++)
        sum.at[i] = fused(score, product.at[i], sum.at[i]);
}

DEVICE float clamped_gate(const t4_finish_params &p, float gate, float up)
{
    gate = gate > p.limit ? p.limit : gate;
    up = up > p.limit ? p.limit : up < -p.limit ? -p.limit : up;
    return mul(mul(gate, Logistic(mul(p.alpha, gate)).of_g), add(up, 1));
}

} // namespace

KERNEL(T4_FINISH_THREADS, 8) add_choices(const t4_finish_params p)
{
    /* Decode is all latency, so loads go out together. */
    constexpr u32 together = 4;
    finish(p, [&](const Place &at) INLINED {
        Vec8 sum = {};
        u32 choice = at.row * p.top_k, end = choice + p.top_k;
        NO_UNROLL
        for (; at.is_whole() && choice < end; choice += together) {
            RawVec8 products[together];
            UNROLL
            for (u32 i = 0; i < together; i++)
                products[i] =
                    at.fetch_whole((u64)smaller(choice + i, end - 1) * p.width + at.column);
            Bias scores;
            scores.fetch(p.scores, p.scores_dtype, choice, end);
            UNROLL
            for (u32 i = 0; i < together; i++)
                if (choice + i < end)
                    add_choice(sum, p.scores ? scores.value(p.scores_dtype, i, -0.0f) : 1,
                               products[i].widen(p.y.dtype));
        }
        NO_UNROLL
        for (; choice < end; choice++)
            add_choice(sum, score_of(p, choice),
                       at.fetch((u64)choice * p.width + at.column, at.valid()));
        return sum;
    });
}

KERNEL(T4_FINISH_THREADS, 8) gate_silu(const t4_finish_params p)
{
    finish(p, [&](const Place &at) INLINED {
        u64 first = (u64)at.row * (2 * p.width) + at.column;
        Vec8 y = at.fetch(first, at.valid()), up = at.fetch(first + p.width, at.valid());
        UNROLL
        for (int i = 0; i < T4_VEC8; i++)
            y.at[i] = swiglu(y.at[i], up.at[i]);
        return y;
    });
}

KERNEL(T4_FINISH_THREADS, 8) gate_clamped(const t4_finish_params p)
{
    finish(p, [&](const Place &at) INLINED {
        u64 first = 2 * ((u64)at.row * p.width + at.column);
        u32 count = 2 * at.valid();
        Vec8 y, pairs[2] = {at.fetch(first, count),
                            at.fetch(first + T4_VEC8, larger(count, T4_VEC8) - T4_VEC8)};
        UNROLL
        for (int i = 0; i < T4_VEC8; i++)
            y.at[i] = clamped_gate(p, pairs[i / 4].at[i % 4 * 2], pairs[i / 4].at[i % 4 * 2 + 1]);
        return y;
    });
}

/* As stage_scatter, with each choice in its own expert's order. */
KERNEL(T4_FINISH_THREADS, 8) scatter(const t4_routed_scatter_params params)
{
    const t4_scatter_params &p = params.scatter;
    Output output{p.out};
    for (u32 m = block_index(); m < p.m; m += grid_size()) {
        u64 inputs = inputs_of(params.routing, expert_of(params.routing, m));
        for (u32 column = thread_index(); column < p.columns; column += block_size()) {
            u32 input = inputs ? load<1>(inputs + 4 * (u64)column)[0] : column;
            if (input < p.k)
                output.put_one((u64)m * p.k + input,
                               element(p.values, T4_KERNEL_F32, (u64)m * p.columns + column));
        }
    }
    output.finish();
}
