/* Integer arithmetic. */
#include "base/util.h"
#include "emu/ops/form.h"
#include "emu/ops/real.h"

static uint64_t saturate_s32(const ptx_modifiers *is, uint64_t value)
{
    return is->sat ? (uint64_t)t4_max(INT32_MIN, t4_min(INT32_MAX, (int64_t)value)) : value;
}

static uint64_t add(const ptx_modifiers *is, ptx_lane *x)
{
    return saturate_s32(is, x->a + x->b);
}

static uint64_t subtract(const ptx_modifiers *is, ptx_lane *x)
{
    return saturate_s32(is, x->a - x->b);
}

static uint64_t product(const ptx_modifiers *is, const ptx_lane *x)
{
    if (is->mode != PTX_HI)
        return x->a * x->b;
    unsigned __int128 whole = ptx_is_signed(is->type[0])
                                  ? (unsigned __int128)((__int128)(int64_t)x->a * (int64_t)x->b)
                                  : (unsigned __int128)x->a * x->b;
    return ptx_extend((uint64_t)(whole >> ptx_bits(is->type[0])), is->type[0]);
}

/* mul too: a source that is not there reads as zero. */
static uint64_t multiply_add(const ptx_modifiers *is, ptx_lane *x)
{
    return saturate_s32(is, product(is, x) + x->c);
}

static uint64_t low_24(const ptx_modifiers *is, uint64_t value)
{
    uint64_t sign = ptx_is_signed(is->type[0]) ? 1 << 23 : 0;
    return ((value & 0xffffff) ^ sign) - sign;
}

static uint64_t multiply_add_24(const ptx_modifiers *is, ptx_lane *x)
{
    uint64_t whole = low_24(is, x->a) * low_24(is, x->b);
    return saturate_s32(is,
                        ptx_extend(is->mode == PTX_HI ? whole >> 16 : whole, is->type[0]) + x->c);
}

static uint64_t sum_with_carry(const ptx_modifiers *is, ptx_lane *x, uint64_t a, uint64_t b,
                               bool carry)
{
    unsigned bits = ptx_bits(is->type[0]);
    uint64_t mask = UINT64_MAX >> (64 - bits);
    unsigned __int128 sum = (unsigned __int128)(a & mask) + (b & mask) + carry;
    x->carry = sum >> bits;
    return (uint64_t)sum;
}

static uint64_t add_cc(const ptx_modifiers *is, ptx_lane *x)
{
    return sum_with_carry(is, x, x->a, x->b, false);
}

static uint64_t addc(const ptx_modifiers *is, ptx_lane *x)
{
    return sum_with_carry(is, x, x->a, x->b, x->carry);
}

/* As in the hardware, a subtraction adds the complement: the flag is set when nothing is borrowed.
 */
static uint64_t sub_cc(const ptx_modifiers *is, ptx_lane *x)
{
    return sum_with_carry(is, x, x->a, ~x->b, true);
}

static uint64_t subc(const ptx_modifiers *is, ptx_lane *x)
{
    return sum_with_carry(is, x, x->a, ~x->b, x->carry);
}

static uint64_t mad_cc(const ptx_modifiers *is, ptx_lane *x)
{
    return sum_with_carry(is, x, product(is, x), x->c, false);
}

/* ptxas also takes .sat, which it ignores, and 16-bit types, whose .hi is that of 32-bit ones. */
static uint64_t madc(const ptx_modifiers *is, ptx_lane *x)
{
    if (ptx_bits(is->type[0]) == 16 && is->mode == PTX_HI)
        return (x->a * x->b >> 32) + x->c + x->carry;
    return sum_with_carry(is, x, product(is, x), x->c, x->carry);
}

static bool is_less(const ptx_modifiers *is, const ptx_lane *x)
{
    return compare_integers(x->a, x->b, is->type[0]) == PTX_LESS;
}

static uint64_t sad(const ptx_modifiers *is, ptx_lane *x)
{
    return x->c + (is_less(is, x) ? x->b - x->a : x->a - x->b);
}

static uint64_t minimum(const ptx_modifiers *is, ptx_lane *x)
{
    return is_less(is, x) ? x->a : x->b;
}

static uint64_t maximum(const ptx_modifiers *is, ptx_lane *x)
{
    return is_less(is, x) ? x->b : x->a;
}

/* PTX leaves division by zero to the machine, and a GPU gives all ones. */
static uint64_t divide(const ptx_modifiers *is, ptx_lane *x)
{
    if (!x->b)
        return UINT64_MAX;
    if (!ptx_is_signed(is->type[0]))
        return x->a / x->b;
    return x->b == UINT64_MAX ? -x->a : (uint64_t)((int64_t)x->a / (int64_t)x->b);
}

static uint64_t remainder_of(const ptx_modifiers *is, ptx_lane *x)
{
    return x->b ? x->a - divide(is, x) * x->b : UINT64_MAX;
}

static uint64_t absolute(PTX_UNUSED const ptx_modifiers *is, ptx_lane *x)
{
    return (int64_t)x->a < 0 ? -x->a : x->a;
}

static uint64_t negate(PTX_UNUSED const ptx_modifiers *is, ptx_lane *x)
{
    return -x->a;
}

static uint64_t part(uint64_t word, int index, ptx_type whole, ptx_type unsigned_part)
{
    ptx_type type = unsigned_part + (ptx_is_signed(whole) ? PTX_S8 - PTX_U8 : 0);
    return ptx_extend(word >> index * ptx_bits(type), type);
}

static uint64_t dp4a(const ptx_modifiers *is, ptx_lane *x)
{
    uint64_t sum = x->c;
    for (int i = 0; i < 4; i++)
        sum += part(x->a, i, is->type[0], PTX_U8) * part(x->b, i, is->type[1], PTX_U8);
    return sum;
}

static uint64_t dp2a(const ptx_modifiers *is, ptx_lane *x)
{
    uint64_t sum = x->c;
    for (int i = 0; i < 2; i++)
        sum += part(x->a, i, is->type[0], PTX_U16) *
               part(x->b, i + 2 * (is->mode == PTX_HI), is->type[1], PTX_U8);
    return sum;
}

#define CARRYING "u32|s32|u64|s64"

const ptx_form t4_integer_forms[] = {
    {"add " PTX_INTEGERS, "=t t t", .lane = add},
    {"add sat s32", "=t t t", .lane = add},
    {"sub " PTX_INTEGERS, "=t t t", .lane = subtract},
    {"sub sat s32", "=t t t", .lane = subtract},
    {"mul lo|hi " PTX_INTEGERS, "=t t t", .lane = multiply_add},
    {"mul wide u16|u32|s16|s32", "=w t t", .lane = multiply_add},
    {"mad lo|hi " PTX_INTEGERS, "=t t t t", .lane = multiply_add},
    {"mad hi sat s32", "=t t t t", .lane = multiply_add},
    {"mad wide u16|u32|s16|s32", "=w t t w", .lane = multiply_add},
    {"mul24 lo|hi u32|s32", "=t t t", .lane = multiply_add_24},
    {"mad24 lo|hi u32|s32", "=t t t t", .lane = multiply_add_24},
    {"mad24 hi sat s32", "=t t t t", .lane = multiply_add_24},
    {"add cc " CARRYING, "=t t t", .lane = add_cc},
    {"addc ?cc " CARRYING, "=t t t", .lane = addc},
    {"addc u16|s16", "=t t t", .lane = addc},
    {"sub cc " CARRYING, "=t t t", .lane = sub_cc},
    {"subc ?cc " CARRYING, "=t t t", .lane = subc},
    {"subc u16|s16", "=t t t", .lane = subc},
    {"mad lo|hi cc " CARRYING, "=t t t t", .lane = mad_cc},
    {"madc lo|hi ?cc " CARRYING, "=t t t t", .lane = madc},
    {"madc lo|hi u16|s16", "=t t t t", .lane = madc},
    {"madc hi sat s32", "=t t t t", .lane = madc},
    {"sad " PTX_INTEGERS, "=t t t t", .lane = sad},
    {"div " PTX_INTEGERS, "=t t t", .lane = divide},
    {"rem " PTX_INTEGERS, "=t t t", .lane = remainder_of},
    {"min " PTX_INTEGERS, "=t t t", .lane = minimum},
    {"max " PTX_INTEGERS, "=t t t", .lane = maximum},
    {"abs s16|s32|s64", "=t t", .lane = absolute},
    {"neg s16|s32|s64", "=t t", .lane = negate},
    {"dp4a u32|s32 u32|s32", "=4 4 4 4", .lane = dp4a, .least_target = 61},
    {"dp2a lo|hi u32|s32 u32|s32", "=4 4 4 4", .lane = dp2a, .least_target = 61},
    {0},
};
