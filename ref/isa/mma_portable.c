/* m16n8k8 in plain C, in loops over the 8 columns that any compiler can vectorise. */
#include "ref/isa/float.h"
#include "ref/isa/mma_paths.h"

/* Infinities and NaNs are held as zeros; their outputs are settled apart. */
typedef struct operands {
    float a[16][8], b[8][8]; /* [i][k] and [k][j] */
    int16_t a_exponent[16][8], b_exponent[8][8];
    bool row_is_special[16], column_is_special[8];
} operands;

static int exponent_of_f16(uint16_t bits)
{
    int field = bits >> 10 & 31;
    return bits & 0x7fff ? (field ? field : 1) - 15 : T4_MMA_ZERO_EXPONENT;
}

static bool is_special_f16(uint16_t bits)
{
    return (bits & 0x7c00) == 0x7c00;
}

static bool widen(uint16_t bits, float *value, int16_t *exponent)
{
    bool special = is_special_f16(bits);
    *value = t4_f16_to_f32(special ? 0 : bits);
    *exponent = exponent_of_f16(special ? 0 : bits);
    return special;
}

static void prepare(operands *in, const uint16_t *a, const uint16_t *b)
{
    for (int i = 0; i < 16; i++) {
        in->row_is_special[i] = false;
        for (int k = 0; k < 8; k++)
            in->row_is_special[i] |= widen(a[8 * i + k], &in->a[i][k], &in->a_exponent[i][k]);
    }
    for (int j = 0; j < 8; j++) {
        in->column_is_special[j] = false;
        for (int k = 0; k < 8; k++)
            in->column_is_special[j] |= widen(b[8 * j + k], &in->b[k][j], &in->b_exponent[k][j]);
    }
}

static float power_of_two(int exponent)
{
    return t4_f32_from_bits((uint32_t)(exponent + 127) << 23);
}

/* One row's fused sums from product `first` on, unrounded. `largest` arrives as c's part of E. */
static void sum_row(const operands *in, t4_mma_rules rules, int i, int first, const float c[8],
                    int16_t largest[restrict 8], double sums[restrict 8])
{
    for (int k = first; k < first + rules.products; k++)
        for (int j = 0; j < 8; j++) {
            int16_t exponent = in->a_exponent[i][k] + in->b_exponent[k][j];
            largest[j] = exponent > largest[j] ? exponent : largest[j];
        }
    float scale[8];
    int32_t sum[8];
    for (int j = 0; j < 8; j++) {
        scale[j] = power_of_two(rules.fraction_bits - largest[j]);
        sum[j] = (int32_t)(c[j] * scale[j]);
    }
    for (int k = first; k < first + rules.products; k++)
        for (int j = 0; j < 8; j++)
            sum[j] += (int32_t)(in->a[i][k] * in->b[k][j] * scale[j]);
    for (int j = 0; j < 8; j++)
        sums[j] = (double)sum[j] * power_of_two(largest[j] - rules.fraction_bits);
}

static uint32_t toward_zero_f32(double value)
{
    return t4_f32_bits((float)t4_f64_from_bits(t4_f64_bits(value) >> 29 << 29));
}

void t4_mma_portable_f32(t4_arch arch, const uint16_t a[128], const uint16_t b[64], uint32_t c[128])
{
    t4_mma_rules rules = t4_mma_rules_of(arch);
    operands in;
    prepare(&in, a, b);
    for (int i = 0; i < 16; i++, c += 8) {
        bool special[8];
        float values[8];
        for (int j = 0; j < 8; j++) {
            int exponent = (int)(c[j] >> 23 & 0xff) - 127;
            special[j] = in.row_is_special[i] || in.column_is_special[j] || exponent == 128 ||
                         (exponent < T4_MMA_LEAST_E && c[j] << 1);
            values[j] = special[j] ? 0 : t4_f32_from_bits(c[j]);
        }
        for (int first = 0; first < 8; first += rules.products) {
            int16_t largest[8];
            double sums[8];
            for (int j = 0; j < 8; j++) {
                int exponent = (int)(t4_f32_bits(values[j]) >> 23 & 0xff) - 127;
                largest[j] = exponent > T4_MMA_LEAST_E ? exponent : T4_MMA_LEAST_E;
            }
            sum_row(&in, rules, i, first, values, largest, sums);
            for (int j = 0; j < 8; j++)
                values[j] = t4_f32_from_bits(toward_zero_f32(sums[j]));
        }
        for (int j = 0; j < 8; j++)
            c[j] = special[j] ? t4_mma_dot_f32(arch, a + 8 * i, b + 8 * j, c[j])
                              : t4_f32_bits(values[j]);
    }
}

void t4_mma_portable_f16(t4_arch arch, const uint16_t a[128], const uint16_t b[64], uint16_t c[128])
{
    t4_mma_rules rules = t4_mma_rules_of(arch);
    operands in;
    prepare(&in, a, b);
    for (int i = 0; i < 16; i++, c += 8) {
        bool special[8];
        uint16_t row[8];
        memcpy(row, c, sizeof row);
        for (int j = 0; j < 8; j++)
            special[j] = in.row_is_special[i] || in.column_is_special[j];
        for (int first = 0; first < 8; first += rules.products) {
            float values[8];
            int16_t largest[8];
            double sums[8];
            for (int j = 0; j < 8; j++) {
                special[j] |= widen(row[j], &values[j], &largest[j]);
                largest[j] = largest[j] > rules.f16_floor ? largest[j] : rules.f16_floor;
            }
            sum_row(&in, rules, i, first, values, largest, sums);
            for (int j = 0; j < 8; j++) {
                uint16_t rounded = t4_f64_to_f16(sums[j]);
                row[j] = rounded == 0x8000 ? 0 : rounded;
            }
        }
        for (int j = 0; j < 8; j++)
            c[j] = special[j] ? t4_mma_dot_f16(arch, a + 8 * i, b + 8 * j, c[j]) : row[j];
    }
}
