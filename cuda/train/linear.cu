/* A dense layer's three products, scaled and stored. The contract is in ref/train/linear.h. */
#include "cuda/matmul/output.cuh"
#include "cuda/train/tiles.cuh"

namespace
{

struct Scale : PlainEnding {
    const t4_scale_params &p;
    OutputOf<false, true> output;

    template <int Count>
    using Fetched = Words<Count>; /* the old outputs; f16 ones fill the first half */

    DEVICE explicit Scale(const t4_scale_params &params) : p(params), output{p.out}
    {
    }

    template <int Count>
    DEVICE Fetched<Count> fetch(bool wanted, u64 index) const
    {
        Fetched<Count> old = {};
        if (p.out.dtype == T4_KERNEL_F32) {
            load_pinned_if(wanted && p.accumulate, p.out.values + 4 * index, old);
        } else {
            Halves<Count> halves = load_halves<Count>(wanted && p.accumulate, p.out.values, index);
            UNROLL
            for (int i = 0; i < Count; i += 2)
                old[i / 2] = halves[i / 2];
        }
        return old;
    }

    template <int Count>
    DEVICE void apply(u64 index, const Fetched<Count> &old, const Words<Count> &sums)
    {
        float values[Count];
        UNROLL
        for (int i = 0; i < Count; i++)
            values[i] =
                fused(p.alpha, as_float(sums[i]),
                      p.out.dtype == T4_KERNEL_F32 ? as_float(old[i])
                                                   : f16_to_f32(half_of(old[i / 2], i % 2)));
        if constexpr (Count == 1)
            output.put_one(index, values[0]);
        else
            output.put(index, values, Count, true);
    }

    DEVICE void finish() const
    {
        output.finish();
    }
};

} // namespace

PRODUCT_KERNELS(forward, t4_linear_call, Scale, ALONG, ALONG)
PRODUCT_KERNELS(backward_input, t4_linear_call, Scale, ALONG, ACROSS)
PRODUCT_KERNELS(backward_weight, t4_linear_call, Scale, ACROSS, ACROSS)

STREAM_KERNEL pad_rows(const t4_pad_params p)
{
    u32 padded = 8 * ceil_div(p.length, 8);
    NO_UNROLL
    for (u64 i = first_item(); i < (u64)p.rows * padded; i += item_step()) {
        u32 column = i % padded;
        store_u16(p.to + 2 * i,
                  column < p.length ? load_u16(p.from + 2 * (i / padded * p.length + column)) : 0);
    }
}
