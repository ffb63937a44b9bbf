/* The vector path's inner loops. A lane is one output, so each sum keeps the plain twin's order.
 * loops.def has them once, for each instruction set to compile with its own primitives. */
#ifndef T4_REF_FAST_LOOPS_H
#define T4_REF_FAST_LOOPS_H

#include "ref/isa/mma_paths.h"

enum {
    T4_FAST_OUTPUTS = 32, /* in a tile */
    T4_FAST_STEP = 64,    /* columns */
    T4_FAST_LANES = 16,   /* in the widest vector; counts are multiples of it */
    /* Stands for the exponent of zero. With any other added, it is below every E. */
    T4_FAST_NO_EXPONENT = -256
};

/* One value for each output of a tile. */
typedef float t4_fast_line[T4_FAST_OUTPUTS];

/* A step of a tile's weights, as [column][output]. Only the mma has a use for the exponents. */
typedef struct t4_fast_weights {
    _Alignas(64) t4_fast_line values[T4_FAST_STEP];
    int16_t exponents[T4_FAST_STEP][T4_FAST_OUTPUTS]; /* plus 127 */
} t4_fast_weights;

/* One row's f16 values for one instruction. x is stored as [instruction][row]. */
typedef struct t4_fast_input {
    float values[8];
    int32_t exponents[8]; /* in both halves, as a word is the cheapest thing to broadcast */
} t4_fast_input;

/* Codes in groups of `size`, each with a scale. */
typedef struct t4_fast_codes {
    const uint8_t *codes;
    int64_t count, size;
    const float *scales;
} t4_fast_codes;

typedef struct t4_fast_loops {
    /* row = ((code ^ sign_bit) - zero) scale. Without zeros, the zero is sign_bit. */
    void (*scale_integers)(const t4_fast_codes *from, const uint8_t *zeros, int sign_bit,
                           float *row);
    /* row = e4m3(code) scale */
    void (*scale_e4m3)(const t4_fast_codes *from, float *row);
    /* row = table[code] scale */
    void (*scale_table)(const t4_fast_codes *from, const float table[16], float *row);
    /* halves = table[code], for whole steps. */
    void (*look_up_halves)(const uint8_t *codes, int64_t count, const uint16_t table[16],
                           uint16_t *halves);
    /* Rounds row 2^-exponent to f16. Returns whether any but 0 was below f16's normal range. */
    bool (*narrow)(const float *row, int64_t count, int exponent, uint16_t *halves);

    /* Takes any count. Returns the largest magnitude's bits. A NaN becomes any NaN. */
    uint32_t (*widen)(const void *values, t4_dtype dtype, int64_t count, float *row);
    /* Multiplies a row of x by a power of two, moves what f16 holds of it to every `rows`-th input,
     * and returns whether anything is left. */
    bool (*take_plane)(float *row, int64_t count, float factor, t4_fast_input *to, int64_t rows);

    /* Reads a step from each of a tile's rows, which are `stride` bytes apart. */
    void (*transpose)(const void *rows, int64_t stride, t4_dtype dtype, t4_fast_weights *to);
    /* sums[i] = fma(w, x, sums[i]) over the step's i-th run of `length` columns, rising. */
    void (*add_runs)(const t4_fast_weights *w, const float *x, int length, t4_fast_line *sums);

    /* As `transpose`, from f16, with column c at places[c]. Returns whether all are finite. */
    bool (*arrange)(const uint16_t *rows, int64_t stride, const uint8_t *places,
                    t4_fast_weights *to);
    /* The same from [column][output], for so many finite columns. */
    void (*spread)(const uint16_t *columns, int64_t stride, int count, t4_fast_weights *to);
    /* Takes the step's first `columns` into each row's sums, eight to an instruction. Operands
     * must be finite, and no sum but 0 below 2^-96. */
    void (*mma)(t4_mma_rules rules, const t4_fast_weights *w, int columns, const t4_fast_input *x,
                int64_t rows, t4_fast_line *sums);

    /* to[i] = fma(from[i], factors, to[i]) */
    void (*add_scaled)(t4_fast_line *to, t4_fast_line *from, const float *factors, int64_t lines);
    void (*add)(t4_fast_line *to, t4_fast_line *from, int64_t lines);
    /* line = fma(line factors, factor, biases) */
    void (*finish)(float *line, const float *factors, float factor, const float *biases);
    /* Rounds a line to a type. Returns false if a value might raise a flag; `to` is then junk. */
    bool (*store_line)(const float *line, t4_dtype dtype, void *to);

    /* to = fma(from, factor, to) */
    void (*add_multiple)(float *to, const float *from, float factor, int64_t count);
    /* In place, on T4_FAST_LANES values: attention's exp2(x - top); and rounding. */
    void (*exponentials)(float *x, float top, const float *coefficients, int count, float lift);
    void (*round_to_f16)(float *values);
} t4_fast_loops;

extern const t4_fast_loops t4_portable_loops, t4_avx2_loops, t4_avx512_loops;

#endif
