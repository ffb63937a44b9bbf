/* The loops with AVX2, FMA and F16C. portable.c says what each primitive does. */
#include "ref/fast/loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define BYTES 32
#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LOOPS t4_avx2_loops
#include "ref/fast/vectors.def"

INLINE ints load_codes(const uint8_t *codes)
{
    return (ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)codes));
}

INLINE floats load_pieces(const char *first, int64_t stride)
{
    return (floats)_mm256_loadu2_m128i((const void *)(first + stride), (const void *)first);
}

INLINE floats interleave(floats a, floats b, int size, int half)
{
    __m256i x = (__m256i)a, y = (__m256i)b;
    if (size == 2)
        return (floats)(half ? _mm256_unpackhi_epi16(x, y) : _mm256_unpacklo_epi16(x, y));
    return (floats)(half ? _mm256_unpackhi_epi32(x, y) : _mm256_unpacklo_epi32(x, y));
}

INLINE __m128i half_of(shorts values, int half)
{
    return half ? _mm256_extracti128_si256((__m256i)values, 1)
                : _mm256_castsi256_si128((__m256i)values);
}

INLINE words widen_bits(shorts values, int half)
{
    return (words)_mm256_cvtepu16_epi32(half_of(values, half));
}

INLINE floats widen_f16(shorts values, int half)
{
    return _mm256_cvtph_ps(half_of(values, half));
}

INLINE void store_f16(uint16_t *halves, floats values)
{
    _mm_storeu_si128((void *)halves, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE floats rounded_to_f16(floats values)
{
    return _mm256_cvtph_ps(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE floats look_up(const float table[16], ints codes)
{
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(table), (__m256i)codes),
                            _mm256_permutevar8x32_ps(load(table + 8), (__m256i)codes),
                            (floats)((words)codes << 28));
}

/* Each half of the table is shuffled by bytes, and an index from 128 up gives 0. */
INLINE shorts look_up_shorts(const uint16_t table[16], const uint8_t *codes)
{
    words bytes = (words)_mm256_mullo_epi16(
        _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)codes)), _mm256_set1_epi16(0x0202));
    __m256i index = (__m256i)(bytes + 0x71707170);
    return (shorts)_mm256_or_si256(
        _mm256_shuffle_epi8((__m256i)load_pieces((const char *)table, 0), index),
        _mm256_shuffle_epi8((__m256i)load_pieces((const char *)(table + 8), 0),
                            _mm256_xor_si256(index, _mm256_set1_epi8(INT8_MIN))));
}

INLINE shorts larger_shorts(shorts a, shorts b)
{
    return (shorts)_mm256_max_epi16((__m256i)a, (__m256i)b);
}

INLINE ints larger_ints(ints a, ints b)
{
    return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE floats fused(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE floats toward_zero(ints sums)
{
    __m256i magnitude = _mm256_abs_epi32((__m256i)sums);
    magnitude = _mm256_andnot_si256(_mm256_srli_epi32(magnitude, 24), magnitude);
    return _mm256_cvtepi32_ps(_mm256_sign_epi32(magnitude, (__m256i)sums));
}

#include "ref/fast/loops.def"
#endif
