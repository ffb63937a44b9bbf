/* A quantised layer y = W x + bias in host memory, unpacked to one code a byte.
 * W has N outputs and K inputs. Checkpoint readers produce this, and so can any program. */
#ifndef T4TWIN_WEIGHTS_H
#define T4TWIN_WEIGHTS_H

#include "t4twin/types.h"

/* Each format's weight is an f32; RN is rounding to the nearest f32, ties to even.
 * Saved layers hold these numbers, so a new format goes last. */
typedef enum t4_format {
    T4_FORMAT_U4,     /* RN((code - zero) * scale) */
    T4_FORMAT_S4,     /* RN(code * scale); the code's 4 bits are two's complement. GGUF's Q4_0 */
    T4_FORMAT_U3,     /* as U4 */
    T4_FORMAT_S3,     /* as S4 */
    T4_FORMAT_U8,     /* as U4 */
    T4_FORMAT_S8,     /* as S4. GGUF's Q8_0 */
    T4_FORMAT_FP8,    /* RN(e4m3(code) * scale) */
    T4_FORMAT_NF4,    /* RN(table[code] * absmax), subnormals flushed, as bitsandbytes has it */
    T4_FORMAT_FP4,    /* as NF4, with the FP4 table */
    T4_FORMAT_Q4_K,   /* RN(scale * scale_code * code - min * min_code) */
    T4_FORMAT_Q6_K,   /* scale * (int8_t)scale_code * (code - 32) */
    T4_FORMAT_Q4_1,   /* RN(scale * code + min) */
    T4_FORMAT_Q5_0,   /* scale * (code - 16) */
    T4_FORMAT_Q5_1,   /* as Q4_1 */
    T4_FORMAT_Q2_K,   /* as Q4_K, with scale and min codes of 4 bits where that has 6 */
    T4_FORMAT_Q3_K,   /* scale * scale_code * (code - 4); a scale code's 6 bits are two's complement
                       */
    T4_FORMAT_Q5_K,   /* as Q4_K */
    T4_FORMAT_IQ4_NL, /* scale * level[code], with ggml's 16 levels from -127 to 113 */
    T4_FORMAT_IQ4_XS, /* scale * scale_code * level[code], with scale codes as Q3_K's */
    T4_FORMAT_MXFP4,  /* RN(e2m1(code) * 2^(scale_code - 127)), which may overflow; code 8 is -0 */
    /* RN(e2m1(code) * RN(RN(e4m3(scale_code) * multiplier) / divisor)); scale code 7f is 480 */
    T4_FORMAT_NVFP4,
} t4_format;

enum {
    T4_FORMAT_COUNT = T4_FORMAT_NVFP4 + 1,
    T4_NESTED_BLOCK = 256 /* blocks whose scale codes share a scale */
};

/* The largest N, K and batch size. */
#define T4_MAX_DIMENSION (INT64_C(1) << 24)

/* Arrays are row-major. Leave what a format does not use zero.
 *
 *                group_size  scales          others
 *   U3, U4, U8   any         [N, G]          zeros [N, G]
 *   S*, FP8      any         [N, G]
 *   NF4, FP4     32 to 4096  absmax [B]
 *     nested     32 to 4096  [ceil(B / 256)] scale_codes [B], scale_map [256], scale_offset
 *   Q5_0, IQ4_NL 32          [N, G]
 *   Q4_1, Q5_1   32          [N, G]          mins [N, G]
 *   Q2_K         256         [N, G]          mins [N, G], scale_codes and min_codes [N, K / 16]
 *   Q4_K, Q5_K   256         [N, G]          mins [N, G], scale_codes and min_codes [N, K / 32]
 *   Q3_K, Q6_K   256         [N, G]          scale_codes [N, K / 16]
 *   IQ4_XS       256         [N, G]          scale_codes [N, K / 32]
 *   MXFP4        32                          scale_codes [N, G]
 *   NVFP4        16          [N, 2]          scale_codes [N, G]
 *
 * G = ceil(K / group_size). NF4 and FP4 blocks run across row ends: B = ceil(N K / group_size),
 * with a power of two as the size, and a nested block j has
 *   absmax = RN(RN(scale_map[scale_codes[j]] * scales[j / 256]) + scale_offset).
 * A format with one group size needs K to be a multiple of it. The scales and mins of Q* and IQ*
 * are f16 values. NVFP4's scales are each row's multiplier and divisor. */
typedef struct t4_weights {
    t4_format format;
    float scale_offset;
    int64_t n;
    int64_t k;
    int64_t group_size;
    const uint8_t *codes; /* [N, K] */
    const float *scales;
    const uint8_t *zeros;
    const int32_t *group_index; /* [K]: each input's group (act-order); NULL for k / group_size */
    const uint8_t *scale_codes;
    const float *scale_map;
    const float *mins;
    const uint8_t *min_codes;
    const float *bias; /* [N], or NULL */
} t4_weights;

/* Names are lower case: "u4", "nf4", "q4_k". */
T4_API const char *t4_format_name(t4_format format);
T4_API t4_status t4_format_parse(const char *name, t4_format *format, t4_error *error);

/* Bits in one code; 0 for a value that is no t4_format. */
T4_API int t4_format_bits(t4_format format);

/* Whether groups run across row ends, as NF4's and FP4's do. */
T4_API bool t4_format_is_flat(t4_format format);
T4_API int t4_format_min_group_size(t4_format format);

/* The length of the array with that field's name; 0 if the format has no use for it. Only the
 * format and the three sizes are read, and they are checked. */
T4_API t4_status t4_weights_count(const t4_weights *weights, bool nested, const char *array,
                                  size_t *count, t4_error *error);

/* Checks sizes and that codes, zeros and groups are in range, and that every weight is finite
 * (FP8's two NaN codes and all of MXFP4's scale codes are allowed). */
T4_API t4_status t4_weights_check(const t4_weights *weights, t4_error *error);

#endif
