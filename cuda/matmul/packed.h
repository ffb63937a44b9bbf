/* The one packing of a layer that every kernel reads. It is private, and is never saved.
 *
 * W is cut into tiles of 32 rows, and a tile into steps of 64 columns. A warp takes a step at a
 * time. Lane 4 g + t holds rows 4 g to 4 g + 3 and columns 16 t to 16 t + 15. In each row those
 * are two runs of eight, or vec8s:
 *
 *              t = 0     t = 1     t = 2     t = 3
 *    g = 0   | lane 0  | lane 1  | lane 2  | lane 3  |   4 rows
 *    g = 1   | lane 4  | ...
 *
 * So a lane needs one scale a row and step, for any group size that is a multiple of 16, and its
 * four outputs lie side by side. A vec8 of four rows fills as many words as a code has bits: for
 * 4 bits that is one 16-byte load, as the vec8's activations are.
 *
 * Columns 2 j and 2 j + 1 of a vec8 (pair j) sit at the same bits of a word's two halves, and so
 * decode into one f16x2 register, which is an 8 x 8 block of m16n8k8's A. movmatrix turns such a
 * block into one of W's transpose, as dX = dY W needs. codes.cuh has each width's bits.
 *
 * A vec8's words are stored in runs of 4, 2 or 1, each run for all 32 lanes together. */
#ifndef T4_CUDA_MATMUL_PACKED_H
#define T4_CUDA_MATMUL_PACKED_H

enum {
    T4_TILE_ROWS = 32,
    T4_STEP_COLUMNS = 64,
    T4_LANE_COLUMNS = 16,
    T4_VEC8 = 8,
    T4_LANE_ROWS = 4,
    T4_TABLE_ENTRIES = 16,
};

/* Offsets in a table: 16 f32; the low bytes of 16 f16, and then the high; the f32 unit. */
enum {
    T4_TABLE_PLANES = 4 * T4_TABLE_ENTRIES,
    T4_TABLE_UNIT = T4_TABLE_PLANES + 2 * T4_TABLE_ENTRIES,
    T4_TABLE_BYTES = T4_TABLE_UNIT + 4,
};

/* Addresses, or 0 where a layer has no such array. */
typedef struct t4_packed {
    unsigned long long codes;     /* [tiles][steps][2 vec8s][32 lanes x bits] words */
    unsigned long long scales;    /* [tiles][groups][32 rows], of the decoder's type */
    unsigned long long bytes;     /* zeros or scale codes, laid out likewise */
    unsigned long long table;     /* NF4, FP4: the table, then the nested scale map */
    unsigned long long exponents; /* s8 [32 tiles]: e of the matmul contract */
    unsigned long long bias;      /* [n]: the layer's own f32, unless a call brings another */
    unsigned long long inputs;    /* s32 [columns]: each column's input, or -1; 0 if in order */
    unsigned n;
    unsigned k;
    unsigned columns; /* K after reordering and padding: 64 steps */
    unsigned tiles;
    unsigned steps; /* even */
    unsigned groups;
    /* A column's group is mul_high(column, group_magic) >> group_shift. For flat scales the shift
     * is the block size's. */
    unsigned group_magic;
    unsigned group_shift;
    float scale_offset;
    int exponent; /* the largest e. Every row has it where the scales are f16 */
} t4_packed;

#endif
