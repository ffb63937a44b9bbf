/* RMSNorm and its gradient. A block takes whole rows, and reads each twice: once for its sums, and
 * once more from the cache. The contracts are in ref/layers/rmsnorm.h. */
#include "cuda/layers/norm.cuh"

namespace
{

/* Rows take turns at two sets of slots, so that one barrier a row is enough. */
template <class Visit>
DEVICE void for_rows(const t4_norm_params &p, Visit visit)
{
    u32 turn = 0;
    NO_UNROLL
    for (u32 m = block_index(); m < p.m; m += grid_size(), turn ^= 32)
        visit((u64)m * p.k, shared_base() + turn);
}

template <Access Kind, int Count>
DEVICE void forward(const t4_rmsnorm_params &params)
{
    const t4_norm_params &p = params.norm;
    t4_output_params stream_out = {p.residual_out, 0, T4_KERNEL_F32};
    Output y{params.y}, s_out{stream_out};
    for_rows(p, [&](u64 row, u32 slot) INLINED {
        float squares = 0;
        for_strips<Kind, Count>(row, p.k, [&](const Strip<Kind, Count> &strip) INLINED {
            Stream<Kind, Count> s(p, strip);
            UNROLL
            for (int i = 0; i < Count; i++)
                squares = add_products(squares, s[i], s[i]);
        });
        share_sum(squares, slot);
        sync_block();
        float inverse = inverse_rms(p, shared_sum(slot));
        constexpr int count = Kind == NARROW ? Count : 1;
        for_strips<Kind, count>(row, p.k, [&](const Strip<Kind, count> &strip) INLINED {
            Stream<Kind, count> s(p, strip);
            auto weight = strip.in_first_row().fetch(p.weight, p.weight_dtype);
            UNROLL
            for (int i = 0; i < count; i++) {
                Octet values = s[i];
                if (Kind != NARROW && p.residual_out)
                    strip.put(s_out, i, values);
                strip.put(y, i, normalised(values, inverse, weight[i], p.weight));
            }
        });
    });
    y.finish();
}

template <Access Kind, int Count>
DEVICE void backward(const t4_rmsnorm_backward_params &params)
{
    const t4_norm_params &p = params.norm;
    Output dx{params.dx};
    for_rows(p, [&](u64 row, u32 slot) INLINED {
        /* Calls `use` on each octet of x and of dy times the weight. */
        auto read_row = [&](auto use) INLINED {
            for_strips<Kind, Count>(row, p.k, [&](const Strip<Kind, Count> &strip) INLINED {
                auto x = strip.fetch(p.x, p.x_dtype), dy = strip.fetch(params.dy, params.dy_dtype),
                     weight = strip.in_first_row().fetch(p.weight, p.weight_dtype);
                UNROLL
                for (int i = 0; i < Count; i++)
                    use(strip, i, x[i], weighted(dy[i], weight[i], p.weight));
            });
        };
        float squares = 0, dot = 0;
        read_row([&](const Strip<Kind, Count> &, int, const Octet &x, const Octet &g) INLINED {
            squares = add_products(squares, x, x);
            dot = add_products(dot, x, g);
        });
        share_sum(squares, slot);
        share_sum(dot, slot + 16);
        sync_block();
        float inverse = inverse_rms(p, shared_sum(slot));
        float along = mul(mul(divide(shared_sum(slot + 16), (float)p.k), inverse), inverse);
        read_row([&](const Strip<Kind, Count> &strip, int i, const Octet &x, Octet g) INLINED {
            Octet extra = Kind == NARROW ? Octet{} : strip.fetch(p.residual, T4_KERNEL_F32)[i];
            UNROLL
            for (int j = 0; j < T4_OCTET; j++)
                g.at[j] = fused(fused(-along, x.at[j], g.at[j]), inverse, extra.at[j]);
            strip.put(dx, i, g);
        });
    });
    dx.finish();
}

} // namespace

#define RMSNORM_KERNELS(name, kind, forward_octets, backward_octets)                               \
    ROW_KERNEL rmsnorm_##name(const t4_rmsnorm_params p)                                           \
    {                                                                                              \
        forward<kind, forward_octets>(p);                                                          \
    }                                                                                              \
    ROW_KERNEL rmsnorm_backward_##name(const t4_rmsnorm_backward_params p)                         \
    {                                                                                              \
        backward<kind, backward_octets>(p);                                                        \
    }

RMSNORM_KERNELS(narrow, NARROW, 4, 2)
RMSNORM_KERNELS(wide, WIDE, 2, 1)
RMSNORM_KERNELS(ragged, RAGGED, 1, 1)
