/* dgemm's first stage finds each line's scale, and fills in the table of moduli. Threads meet only
 * in integer maxima and sums, which no order can change. */
#include "cuda/dense/dgemm.cuh"

/* A line's summary, by offset. Both exponents are biased so that 0 stands for "none yet". */
constexpr u32 TOP = 0;     /* BIAS + t, where every |x| < 2^t */
constexpr u32 BOTTOM = 4;  /* BIAS - the place of the lowest set bit */
constexpr u32 SQUARES = 8; /* u64 */
constexpr int BIAS = 2048;
constexpr u32 TOP_OF_INFINITY = BIAS + 1025;
constexpr int NORM_BITS = 15; /* 2^31 squares of 2^15 fit in 64 bits */

/* A thread's share of a line: every p.lanes-th element, from the first. */
struct Run {
    u32 line, first;

    DEVICE u64 summary(const t4_ozaki_scale_params &p) const
    {
        return p.summaries + (u64)line * T4_OZAKI_SUMMARY_BYTES;
    }

    /* Eight loads go out together; those past K give zeros. */
    template <class Visit>
    DEVICE void for_each(const t4_ozaki_scale_params &p, Visit visit) const
    {
        NO_UNROLL
        for (u32 i = 0; i < T4_OZAKI_SURVEY_RUN && first + i * p.lanes < p.k; i += 8) {
            u64 values[8];
            UNROLL
            for (u32 e = 0; e < 8; e++) {
                u32 k = first + (i + e) * p.lanes;
                values[e] = k < p.k ? load_u64(address_of<8>(p.lines, line, k)) : 0;
            }
            UNROLL
            for (u32 e = 0; e < 8; e++)
                visit(values[e]);
        }
    }
};

template <class Visit>
static DEVICE void for_each_run(const t4_ozaki_scale_params &p, Visit visit)
{
    u32 span = T4_OZAKI_SURVEY_RUN * p.lanes;
    u64 items = (u64)p.lines.count * p.lanes * ceil_div(p.k, span);
    NO_UNROLL
    for (u64 item = first_item(); item < items; item += item_step()) {
        u64 group = item / p.lanes;
        u32 first = group / p.lines.count * span + item % p.lanes;
        if (first < p.k)
            visit(Run{(u32)(group % p.lines.count), first});
    }
}

static DEVICE u32 top_of(u64 bits)
{
    Magnitude x = magnitude_of(bits);
    return x.significand ? BIAS + x.exponent + bit_length(x.significand) : 0;
}

STREAM_KERNEL dgemm_find_tops(const t4_ozaki_scale_params p)
{
    for_each_run(p, [&](Run run) {
        u64 largest = 0;
        run.for_each(p, [&](u64 bits) {
            bits &= ~F64_SIGN;
            largest = bits > largest ? bits : largest;
        });
        raise_to(run.summary(p) + TOP, top_of(largest));
    });
}

STREAM_KERNEL dgemm_find_bottoms(const t4_ozaki_scale_params p)
{
    for_each_run(p, [&](Run run) {
        u32 bottom = 0;
        run.for_each(p, [&](u64 bits) {
            Magnitude x = magnitude_of(bits);
            int place = x.exponent + bit_length(x.significand & -x.significand) - 1;
            bottom = larger(bottom, x.significand ? BIAS - place : 0);
        });
        raise_to(run.summary(p) + BOTTOM, bottom);
    });
}

STREAM_KERNEL dgemm_sum_squares(const t4_ozaki_scale_params p)
{
    for_each_run(p, [&](Run run) {
        int unit = (int)load_coherent<1>(run.summary(p) + TOP)[0] - BIAS - NORM_BITS;
        u64 squares = 0;
        run.for_each(p, [&](u64 bits) {
            Magnitude x = magnitude_of(bits);
            /* Only among subnormals is the unit below an element's last place. */
            u32 up = x.exponent > unit ? smaller(x.exponent - unit, 63) : 0;
            u32 down = x.exponent < unit ? smaller(unit - x.exponent, 63) : 0;
            u32 ceiling = x.significand ? (((x.significand << up) - 1) >> down) + 1 : 0;
            squares += ceiling * ceiling;
        });
        add_to_u64(run.summary(p) + SQUARES, squares);
    });
}

static DEVICE int scale_of(const t4_ozaki_scale_params &p, const Words<4> &summary)
{
    u32 top = summary[TOP / 4];
    if (top == 0)
        return 0;
    if (top == TOP_OF_INFINITY)
        return T4_OZAKI_NOT_FINITE;
    if (p.bits == 0) {
        raise_to(p.span, top + summary[BOTTOM / 4] - 2 * BIAS);
        return BIAS - (int)summary[BOTTOM / 4];
    }
    int h = (bit_length(join(summary[SQUARES / 4], summary[SQUARES / 4 + 1]) - 1) + 1) / 2;
    return (int)top - BIAS - NORM_BITS + h - p.bits + (h > p.bits);
}

STREAM_KERNEL dgemm_choose_scales(const t4_ozaki_scale_params p)
{
    for (u64 line = first_item(); line < p.lines.count; line += item_step()) {
        Words<4> summary = load<4>(p.summaries + line * T4_OZAKI_SUMMARY_BYTES);
        store<1>(p.scales + 4 * line, {(u32)scale_of(p, summary)});
    }
}

static DEVICE Modulus derive_modulus(u32 value, u32 cofactor_residue)
{
    Modulus m = {value, ~0u / value + 1, {0, 0}, 0, 1};
    u32 power = 1;
    UNROLL
    for (u32 j = 0; j < 8; j++) {
        m.powers[j / 4] |= power << j % 4 * 8;
        power = m.reduce(power * (j < 7 ? 256 : 128));
    }
    m.minus_2_63 = m.reduce(value - power);
    while (m.reduce(m.inverse * cofactor_residue) != 1)
        m.inverse++;
    return m;
}

/* Thread i fills in entry i. The table is larger than a launch's parameters may be. */
KERNEL(WARP, 1) dgemm_tabulate_moduli(const t4_ozaki_moduli_params p)
{
    u32 own = thread_index(), value = 2, residue = 1;
    if (own > p.count)
        return;
    UNROLL
    for (u32 i = 0; i < T4_OZAKI_MAX_MODULI; i++)
        value = i == own && i < p.count ? p.moduli[i] : value;
    u32 extension = own == p.count ? ~0u : 0;
    Words<4> cofactor = {extension | 1, extension, extension, extension};
    UNROLL
    for (u32 i = 0; i < T4_OZAKI_MAX_MODULI; i++) {
        u32 factor = i < p.count && i != own ? p.moduli[i] : 1;
        residue = residue * factor % value;
        u64 carry = 0;
        UNROLL
        for (u32 word = 0; word < 4; word++, carry >>= 32)
            cofactor[word] = carry += (u64)cofactor[word] * factor;
    }
    u64 entry = p.table + own * T4_OZAKI_MODULUS_BYTES;
    store(entry + COFACTOR_OFFSET, cofactor);
    if (own == p.count)
        return;
    Modulus m = derive_modulus(value, residue);
    store<4>(entry, {m.value, m.reciprocal, m.powers[0], m.powers[1]});
    store<2>(entry + 16, {m.minus_2_63, m.inverse});
}
