/* The matmul kernels. Each decoder's module has them all, as matmul_<name>.
 *
 * threads   the most in a block, and in an SM: they have all its registers
 * block_m   rows of x that a block takes; each warp multiplies them all by one tile of 32 outputs
 * short_m   a lower height, which the launch may choose instead
 * warps_n   a block's warps along N
 * k_slices  and along K, at most; with 0 there is no bound, and the warps share no x
 * round     steps that are loaded at a time, for a light decoder; others take one
 * put_off   rows whose last mma of a step follow its barrier; see run_shared_chain
 * pass      rows that the epilogue takes at a time
 * tall      whether a batch can be more than one block's rows */
#ifndef T4_CUDA_MATMUL_TILINGS_H
#define T4_CUDA_MATMUL_TILINGS_H

/* clang-format off */
/*    name       engine   threads block_m short_m warps_n k_slices round put_off pass tall */
#define T4_TILINGS(X)                                                                              \
    X(simt_1,    Simt,       512, 1,      1,      1,      0,       1,    0,      1,   0)           \
    X(simt_4,    Simt,       512, 4,      4,      1,      0,       1,    0,      4,   1)           \
    X(decode_8,  Mma,        512, 8,      8,      1,      0,       2,    0,      8,   0)           \
    X(decode_16, Mma,        512, 16,     16,     4,      4,       2,    0,      16,  0)           \
    X(batch_48,  Mma,        256, 48,     32,     4,      2,       2,    0,      48,  1)           \
    X(batch_64,  Mma,        256, 64,     64,     4,      2,       1,    32,     64,  1)           \
    X(wide_64,   InTurn,     256, 64,     48,     8,      1,       1,    32,     64,  1)           \
    X(prefill,   Mma,        256, 128,    80,     8,      1,       1,    16,     64,  1)

/* That of several layers in one launch, or of bf16 x without staging. It has a block for each item. */
#define T4_JOINED_TILING(X)                                                                        \
    X(joined_8,  Mma,        512, 8,      8,      1,      0,       2,    0,      8,   1)

/* That of a grouped matmul, where it is not decode. */
#define T4_GROUPED_TILING(X)                                                                       \
    X(grouped,   Mma,        256, 64,     32,     8,      1,       1,    16,     64,  1)

/* And those of dX = dY W, as backward_<name>. The first also serves the grouped matmul. */
#define T4_BACKWARD_TILINGS(X)                                                                     \
    X(batch_64,  Transposed, 256, 64,     64,     4,      2,       1,    32,     64,  1)           \
    X(prefill,   Transposed, 256, 128,    128,    8,      1,       1,    16,     64,  1)
/* clang-format on */

#endif
