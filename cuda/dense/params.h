/* What the dense kernels and their plans agree on. C and CUDA both read this file. */
#ifndef T4_CUDA_DENSE_PARAMS_H
#define T4_CUDA_DENSE_PARAMS_H

typedef unsigned long long t4_dense_address;

/* Kernels that stream through memory are launched with at most 4 blocks an SM, and loop. */
enum {
    T4_STREAM_THREADS = 256,
    T4_STREAM_BLOCKS_PER_SM = 4,
    T4_SPLIT_BLOCKS_PER_SM = 2, /* these need over 64 registers a thread */
    T4_COMBINE_BLOCKS_PER_SM = 3,
    T4_SAXPY_QUADS = 4, /* 16-byte loads that a thread has in flight, of x and of y */
};

typedef struct t4_saxpy_params {
    t4_dense_address x, y; /* of element 0 */
    long long n, incx, incy;
    float alpha;
} t4_saxpy_params;

/* Element k of line i (a row of op(A), a column of op(B)) is i * line_stride + k * k_stride. */
typedef struct t4_dense_lines {
    t4_dense_address address;
    unsigned count, line_stride, k_stride;
} t4_dense_lines;

/* ---- sgemm ---- */

enum {
    T4_SGEMM_SIMPLE_TILE = 32,
    T4_SGEMM_SMALL_TILE = 64,
    T4_SGEMM_LARGE_TILE = 128,
    T4_SGEMM_THREADS = 128,
    T4_SGEMM_SMALL_BLOCKS_PER_SM = 3,
    T4_SGEMM_LARGE_BLOCKS_PER_SM = 2,
    T4_SGEMM_SMALL_DEPTH = 16, /* of K in a shared stage */
    T4_SGEMM_LARGE_DEPTH = 8,
    T4_SGEMM_PADDING = 4, /* floats after each k's values in shared memory */
};

typedef struct t4_sgemm_params {
    t4_dense_lines a, b;
    t4_dense_address c;
    unsigned ldc, k;
    float alpha, beta;
} t4_sgemm_params;

/* ---- dgemm ----
 *
 * A piece of every element of an operand makes a plane. Planes are stored as the multiply kernel
 * reads them, so that it only copies adjacent bytes:
 *
 *   [panel of 128 lines][plane][chunk of 16 k][slot of a line][16 s8 values or E2M1 codes]
 *
 * B's limbs are stored highest first. All the products whose limbs' positions add up to d, a
 * "diagonal", are then one run of K in both operands. */
enum {
    T4_OZAKI_PANEL = 128,
    T4_OZAKI_CHUNK = 16,
    T4_OZAKI_TILE_M = 128,
    T4_OZAKI_TILE_N = 256,
    T4_OZAKI_TILE_K = 64,
    T4_OZAKI_THREADS = 256,
    T4_OZAKI_SHARED_BYTES = 2 * (T4_OZAKI_TILE_M + T4_OZAKI_TILE_N) * T4_OZAKI_TILE_K,
    T4_OZAKI_MAX_MODULI = 20,
    T4_OZAKI_MODULUS_BYTES = 48,
    T4_OZAKI_SUMMARY_BYTES = 16,
    T4_OZAKI_SURVEY_RUN = 64,   /* elements that a thread surveys before it adds to a summary */
    T4_OZAKI_SURVEY_LANES = 16, /* threads that share a line, if k is the contiguous index */
    T4_OZAKI_NOT_FINITE = 0x7fffffff, /* the scale of a line with a NaN or an infinity */
};

typedef struct t4_ozaki_scale_params {
    t4_dense_lines lines;
    t4_dense_address summaries; /* zeroed */
    t4_dense_address scales;    /* s32 q for each line */
    t4_dense_address span;      /* exact: u32, zeroed, raised to the widest line's span */
    unsigned k, lanes;
    int bits; /* 0 for exact */
} t4_ozaki_scale_params;

typedef struct t4_ozaki_moduli_params {
    t4_dense_address table; /* count + 1 entries */
    unsigned count;
    unsigned moduli[T4_OZAKI_MAX_MODULI];
} t4_ozaki_moduli_params;

typedef struct t4_ozaki_split_params {
    t4_dense_lines lines; /* of this tile; lines and k beyond it become zeros */
    t4_dense_address scales, table, planes;
    unsigned k, panels, chunks;
    unsigned pieces, highest_first;
} t4_ozaki_split_params;

/* Block row y takes one modulus, if there is a table, and else one diagonal. */
typedef struct t4_ozaki_multiply_params {
    t4_dense_address a, b, table;
    t4_dense_address sums; /* [y][n][pitch]: u8 residues with a table, and else s64 */
    unsigned a_planes, b_planes;
    unsigned a_limbs, b_limbs; /* of one residue, or of the whole integer */
    unsigned m, n, pitch, k_tiles;
    unsigned first_modulus, diagonal; /* with a table */
    unsigned accumulate;
} t4_ozaki_multiply_params;

typedef struct t4_ozaki_combine_params {
    t4_dense_lines a, b; /* of this tile, over all of K */
    t4_dense_address a_scales, b_scales, table, sums, c;
    double alpha, beta;
    unsigned ldc, k, pitch;
    unsigned count;    /* moduli or diagonals */
    unsigned is_plain; /* alpha is 1 and beta is 0 */
} t4_ozaki_combine_params;

#endif
