/* The loops with AVX-512 F and BW. portable.c says what each primitive does. */
#include "ref/fast/loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define BYTES 64
#define TARGET __attribute__((target("avx512f,avx512bw")))
#define LOOPS t4_avx512_loops
#include "ref/fast/vectors.def"

INLINE __m128i load_piece(const void *address)
{
    return _mm_loadu_si128(address);
}

INLINE ints load_codes(const uint8_t *codes)
{
    return (ints)_mm512_cvtepu8_epi32(load_piece(codes));
}

INLINE floats load_pieces(const char *first, int64_t stride)
{
    __m512i pieces = _mm512_broadcast_i32x4(load_piece(first));
    pieces = _mm512_mask_broadcast_i32x4(pieces, 0x00f0, load_piece(first + stride));
    pieces = _mm512_mask_broadcast_i32x4(pieces, 0x0f00, load_piece(first + 2 * stride));
    return (floats)_mm512_mask_broadcast_i32x4(pieces, 0xf000, load_piece(first + 3 * stride));
}

INLINE floats interleave(floats a, floats b, int size, int half)
{
    __m512i x = (__m512i)a, y = (__m512i)b;
    if (size == 2)
        return (floats)(half ? _mm512_unpackhi_epi16(x, y) : _mm512_unpacklo_epi16(x, y));
    return (floats)(half ? _mm512_unpackhi_epi32(x, y) : _mm512_unpacklo_epi32(x, y));
}

INLINE __m256i half_of(shorts values, int half)
{
    return half ? _mm512_extracti64x4_epi64((__m512i)values, 1)
                : _mm512_castsi512_si256((__m512i)values);
}

INLINE words widen_bits(shorts values, int half)
{
    return (words)_mm512_cvtepu16_epi32(half_of(values, half));
}

INLINE floats widen_f16(shorts values, int half)
{
    return _mm512_cvtph_ps(half_of(values, half));
}

INLINE void store_f16(uint16_t *halves, floats values)
{
    _mm256_storeu_si256((void *)halves,
                        _mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE floats rounded_to_f16(floats values)
{
    return _mm512_cvtph_ps(_mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE floats look_up(const float table[16], ints codes)
{
    return _mm512_permutexvar_ps((__m512i)codes, load(table));
}

INLINE shorts look_up_shorts(const uint16_t table[16], const uint8_t *codes)
{
    return (shorts)_mm512_permutexvar_epi16(
        _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)codes)),
        _mm512_broadcast_i64x4(_mm256_loadu_si256((const void *)table)));
}

INLINE shorts larger_shorts(shorts a, shorts b)
{
    return (shorts)_mm512_max_epi16((__m512i)a, (__m512i)b);
}

INLINE ints larger_ints(ints a, ints b)
{
    return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

INLINE floats fused(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE floats toward_zero(ints sums)
{
    return _mm512_cvt_roundepi32_ps((__m512i)sums, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
}

#include "ref/fast/loops.def"
#endif
