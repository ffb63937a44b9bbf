/* dY W, ending in the gradients of SiLU's input. The contract is in ref/train/backward_silu.h. */
#include "cuda/matmul/output.cuh"
#include "cuda/train/tiles.cuh"

namespace
{

DEVICE constexpr f16x2 both(u32 half)
{
    return half * 0x00010001;
}

constexpr f16x2 SIGNS = 0x80008000, ONE = 0x3c003c00, DOWN = 0x02000200; /* 2^-15 */

/* SiLU and its slope for two values at once. Both are worked out for -|g|, times 2^15. */
struct Silu {
    f16x2 value, slope;

    DEVICE explicit Silu(f16x2 g)
    {
        constexpr f16x2 limit = both(0x4d19), integers = both(0x641e); /* 20.39, and 1024 + 30 */
        f16x2 a = g & ~SIGNS;
        u32 beyond = greater_f16x2(a, limit), negative = prmt(g, 0, 0xbb99);
        a = (a & ~beyond) | (limit & beyond);
        f16x2 shifted = fused_f16x2(a, both(0xbdc5), integers), n = sub_f16x2(shifted, integers);
        f16x2 f = fused_f16x2(n, both(0x0af4), fused_f16x2(n, both(0xb98c), a ^ SIGNS));
        f16x2 p = fused_f16x2(f, fused_f16x2(f, both(0x2955), both(0x3155)), both(0x3800));
        p = fused_f16x2(f, fused_f16x2(f, p, ONE), ONE);
        f16x2 t = mul_f16x2(p, (shifted & both(0x1f)) << 10);
        f16x2 d = fused_f16x2(t, DOWN, ONE);
        f16x2 r = fused_f16x2(d, fused_f16x2(d, both(0x352c), both(0xbdd1)), both(0x403e));
        r = fused_f16x2(r, fused_f16x2(d ^ SIGNS, r, ONE), r);
        f16x2 small = mul_f16x2(t, r);
        value = fused_f16x2(mul_f16x2(a, small), DOWN ^ SIGNS, g & ~negative);
        slope = fused_f16x2(mul_f16x2(small, fused_f16x2(a ^ SIGNS, r, ONE)),
                            DOWN ^ (SIGNS & ~negative), ONE & ~negative);
    }
};

struct SiluGradients : PlainEnding {
    const t4_silu_params &p;
    u32 exponents = 0; /* has a sign bit set once an output's exponent was all ones */

    template <int Count>
    struct Fetched {
        Halves<Count> gate, up;
    };

    DEVICE explicit SiluGradients(const t4_silu_params &params) : p(params)
    {
    }

    template <int Count>
    DEVICE Fetched<Count> fetch(bool wanted, u64 index) const
    {
        return {load_halves<Count>(wanted, p.gate, index),
                load_halves<Count>(wanted && p.up, p.up, index)};
    }

    template <int Count>
    DEVICE void put(u64 array, u64 index, const Halves<Count> &halves)
    {
        UNROLL
        for (int i = 0; i < Count; i += 2)
            exponents |= (halves[i / 2] & both(0x7c00)) + both(0x0400);
        store_halves<Count>(array, index, halves);
    }

    template <int Count>
    DEVICE void apply(u64 index, const Fetched<Count> &from, const Words<Count> &sums)
    {
        Halves<Count> dx = to_halves(sums), d_gate, d_up;
        UNROLL
        for (int i = 0; i < (Count + 1) / 2; i++) {
            Silu silu(from.gate[i]);
            d_gate[i] = mul_f16x2(mul_f16x2(dx[i], silu.slope), p.up ? from.up[i] : ONE);
            d_up[i] = mul_f16x2(dx[i], silu.value);
        }
        put<Count>(p.d_gate, index, d_gate);
        if (p.up)
            put<Count>(p.d_up, index, d_up);
    }

    DEVICE void finish() const
    {
        raise_flags(p.flags, exponents & SIGNS ? T4_FLAG_NOT_FINITE : 0);
    }
};

} // namespace

PRODUCT_KERNELS(backward_silu, t4_silu_call, SiluGradients, ALONG, ACROSS)
