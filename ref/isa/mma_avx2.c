/* m16n8k8 with AVX2 and F16C. A vector is one row of 8 outputs; exponents go 32 to a vector. */
#include "ref/isa/mma_paths.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c")))
#define INLINE static inline __attribute__((always_inline)) AVX2

typedef struct operands {
    __m256 b[8]; /* row k */
    float a[128];
    int8_t largest[128]; /* the largest exponent among each output's products */
} operands;

/* Every processor with AVX2 has F16C, which clang 14 cannot ask about. */
bool t4_mma_has_avx2(void)
{
    return __builtin_cpu_supports("avx2");
}

INLINE __m256i load(const void *address)
{
    return _mm256_loadu_si256(address);
}

INLINE __m256i f16_fields(__m256i values)
{
    return _mm256_and_si256(_mm256_srli_epi16(values, 10), _mm256_set1_epi16(31));
}

INLINE __m256i f16_exponents(__m256i values)
{
    __m256i field = _mm256_max_epi16(f16_fields(values), _mm256_set1_epi16(1));
    __m256i is_zero = _mm256_cmpeq_epi16(_mm256_slli_epi16(values, 1), _mm256_setzero_si256());
    return _mm256_blendv_epi8(_mm256_sub_epi16(field, _mm256_set1_epi16(15)),
                              _mm256_set1_epi16(T4_MMA_ZERO_EXPONENT), is_zero);
}

INLINE bool all_finite_f16(const uint16_t *values, int count)
{
    __m256i top = _mm256_setzero_si256();
#pragma GCC unroll 8
    for (int i = 0; i < count; i += 16)
        top = _mm256_max_epi16(top, f16_fields(load(values + i)));
    return !_mm256_movemask_epi8(_mm256_cmpeq_epi16(top, _mm256_set1_epi16(31)));
}

INLINE bool all_ordinary_f32(const uint32_t c[128])
{
    __m256i most = _mm256_setzero_si256(), least = _mm256_set1_epi32(-1);
#pragma GCC unroll 16
    for (int i = 0; i < 128; i += 8) {
        __m256i magnitude = _mm256_and_si256(load(c + i), _mm256_set1_epi32(INT32_MAX));
        most = _mm256_max_epi32(most, magnitude);
        least = _mm256_min_epu32(least, _mm256_sub_epi32(magnitude, _mm256_set1_epi32(1)));
    }
    /* Taking 1 away made zeros the largest of all. */
    __m256i tiny =
        _mm256_cmpgt_epi32(_mm256_set1_epi32(127 + T4_MMA_LEAST_E), _mm256_srli_epi32(least, 23));
    __m256i special = _mm256_cmpgt_epi32(most, _mm256_set1_epi32(0x7f7fffff));
    return !_mm256_movemask_epi8(_mm256_or_si256(tiny, special));
}

/* Three perfect shuffles transpose 8 x 8. */
INLINE void transpose(const uint16_t b[64], __m128i rows[8])
{
#pragma GCC unroll 8
    for (int j = 0; j < 8; j++)
        rows[j] = _mm_loadu_si128((const __m128i *)b + j);
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
        __m128i old[8] = {rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7]};
#pragma GCC unroll 4
        for (int j = 0; j < 4; j++) {
            rows[2 * j] = _mm_unpacklo_epi16(old[j], old[j + 4]);
            rows[2 * j + 1] = _mm_unpackhi_epi16(old[j], old[j + 4]);
        }
    }
}

INLINE void prepare(operands *in, const uint16_t a[128], const uint16_t b[64])
{
    __m128i b_rows[8];
    __m256i b_exponents[8]; /* row k as bytes, four times over */
    transpose(b, b_rows);
#pragma GCC unroll 8
    for (int k = 0; k < 8; k++) {
        in->b[k] = _mm256_cvtph_ps(b_rows[k]);
        __m256i exponents = f16_exponents(_mm256_broadcastsi128_si256(b_rows[k]));
        b_exponents[k] = _mm256_packs_epi16(exponents, exponents);
    }
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        _mm256_storeu_ps(in->a + 8 * i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)a + i)));

    const __m256i row_starts = _mm256_set_epi64x(0x0808080808080808, 0, 0x0808080808080808, 0);
    for (int i = 0; i < 128; i += 32) {
        __m256i four_rows = _mm256_permute4x64_epi64(
            _mm256_packs_epi16(f16_exponents(load(a + i)), f16_exponents(load(a + i + 16))), 0xd8);
        __m256i largest = _mm256_set1_epi8(T4_MMA_LEAST_E);
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) {
            __m256i column =
                _mm256_shuffle_epi8(four_rows, _mm256_add_epi8(row_starts, _mm256_set1_epi8(k)));
            largest = _mm256_max_epi8(largest, _mm256_adds_epi8(column, b_exponents[k]));
        }
        _mm256_storeu_si256((__m256i *)(in->largest + i), largest);
    }
}

/* Row i's fused sums, rounded toward zero; or to odd, which lets a second rounding to f16 be
 * right. `least` is the part of E that comes from c. */
INLINE __m256 sum_row(const operands *in, int fraction_bits, int i, __m256 c, __m256i least,
                      bool to_odd)
{
    __m256i products = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)(in->largest + 8 * i)));
    __m256i largest = _mm256_slli_epi32(_mm256_max_epi32(products, least), 23);
    __m256 scale = _mm256_castsi256_ps(
        _mm256_sub_epi32(_mm256_set1_epi32((127 + fraction_bits) << 23), largest));
    __m256 unscale = _mm256_castsi256_ps(
        _mm256_add_epi32(_mm256_set1_epi32((127 - fraction_bits) << 23), largest));

    __m256i sum = _mm256_cvttps_epi32(_mm256_mul_ps(c, scale));
#pragma GCC unroll 8
    for (int k = 0; k < 8; k++) {
        __m256 product = _mm256_mul_ps(_mm256_broadcast_ss(in->a + 8 * i + k), in->b[k]);
        sum = _mm256_add_epi32(sum, _mm256_cvttps_epi32(_mm256_mul_ps(product, scale)));
    }
    /* With the 25th significant bit cleared, rounding to nearest goes toward zero. */
    __m256i magnitude = _mm256_abs_epi32(sum);
    magnitude = _mm256_andnot_si256(_mm256_srli_epi32(magnitude, 24), magnitude);
    __m256 rounded = _mm256_cvtepi32_ps(_mm256_sign_epi32(magnitude, sum));
    if (to_odd) {
        __m256i exact = _mm256_cmpeq_epi32(_mm256_cvttps_epi32(rounded), sum);
        __m256i sticky = _mm256_andnot_si256(exact, _mm256_set1_epi32(1));
        rounded = _mm256_or_ps(rounded, _mm256_castsi256_ps(sticky));
    }
    return _mm256_mul_ps(rounded, unscale);
}

AVX2 bool t4_mma_avx2_f32(t4_arch arch, const uint16_t a[128], const uint16_t b[64],
                          uint32_t c[128])
{
    t4_mma_rules rules = t4_mma_rules_of(arch);
    if (rules.products != 8 || !all_finite_f16(a, 128) || !all_finite_f16(b, 64) ||
        !all_ordinary_f32(c))
        return false;
    operands in;
    prepare(&in, a, b);
    for (int i = 0; i < 16; i++) {
        __m256i row = load(c + 8 * i);
        __m256i least = _mm256_sub_epi32(_mm256_srli_epi32(_mm256_slli_epi32(row, 1), 24),
                                         _mm256_set1_epi32(127));
        __m256 d = sum_row(&in, rules.fraction_bits, i, _mm256_castsi256_ps(row), least, false);
        _mm256_storeu_si256((__m256i *)c + i, _mm256_castps_si256(d));
    }
    return true;
}

AVX2 bool t4_mma_avx2_f16(t4_arch arch, const uint16_t a[128], const uint16_t b[64],
                          uint16_t c[128])
{
    t4_mma_rules rules = t4_mma_rules_of(arch);
    if (rules.products != 8 || !all_finite_f16(a, 128) || !all_finite_f16(b, 64) ||
        !all_finite_f16(c, 128))
        return false;
    operands in;
    prepare(&in, a, b);
    for (int i = 0; i < 16; i++) {
        __m128i row = _mm_loadu_si128((const __m128i *)c + i);
        __m128i exponents = _mm256_castsi256_si128(f16_exponents(_mm256_broadcastsi128_si256(row)));
        __m256i least =
            _mm256_max_epi32(_mm256_cvtepi16_epi32(exponents), _mm256_set1_epi32(rules.f16_floor));
        __m256 sums = sum_row(&in, rules.fraction_bits, i, _mm256_cvtph_ps(row), least, true);
        __m128i d = _mm256_cvtps_ph(sums, _MM_FROUND_TO_NEAREST_INT);
        __m128i minus_zero = _mm_cmpeq_epi16(d, _mm_set1_epi16(INT16_MIN));
        _mm_storeu_si128((__m128i *)c + i, _mm_andnot_si128(minus_zero, d));
    }
    return true;
}

#else

bool t4_mma_has_avx2(void)
{
    return false;
}

bool t4_mma_avx2_f32(t4_arch arch, const uint16_t a[128], const uint16_t b[64], uint32_t c[128])
{
    (void)arch, (void)a, (void)b, (void)c;
    return false;
}

bool t4_mma_avx2_f16(t4_arch arch, const uint16_t a[128], const uint16_t b[64], uint16_t c[128])
{
    (void)arch, (void)a, (void)b, (void)c;
    return false;
}

#endif
