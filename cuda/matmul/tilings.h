/* The matmul kernels. Each decoder's module has them all, as matmul_<name>.
 *
 * rows, tiles        a warp's share: rows of x, and weight tiles of 32 outputs
 * warps_m, warps_n   a block's warps along M and N
 * ways               and along K; 0 leaves that to the launch, and such warps share nothing
 * round              steps between two barriers, or two checks for the end
 * depth              steps of 4-bit weights that are in flight ahead of the arithmetic
 * held               rows of x whose fragments are in registers together
 * pass               rows of x that a warp hands to the epilogue at a time
 * threads, blocks    launch bounds, which set the registers that ptxas may use */
#ifndef T4_CUDA_MATMUL_TILINGS_H
#define T4_CUDA_MATMUL_TILINGS_H

/* clang-format off */
#ifndef T4_TILINGS
/*    name         engine rows tiles warps_m warps_n ways round ahead held pass threads blocks */
#define T4_TILINGS(X)                                                                              \
    X(simt_1,       Simt,  1,  1,    1,      1,      0,   2,    0,    1,   1,   512,    1)         \
    X(simt_2,       Simt,  2,  1,    1,      1,      0,   1,    0,    2,   2,   512,    1)         \
    X(decode_8,     Mma,   8,  1,    1,      1,      0,   4,    0,    8,   8,   512,    1)         \
    X(decode_16,    Mma,   16, 1,    1,      4,      4,   2,    1,    16,  16,  512,    1)         \
    X(batch_32,     Mma,   32, 1,    1,      4,      4,   1,    1,    32,  32,  512,    1)         \
    X(batch_64,     Mma,   64, 1,    1,      4,      2,   2,    1,    64,  64,  256,    1)         \
    X(prefill,      Mma,   128, 1,   1,      8,      1,   1,    1,    32,  32,  256,    1)         \
    X(prefill_wide, Mma,   64, 2,    2,      4,      1,   1,    1,    64,  16,  256,    1)
#endif
/* clang-format on */

#endif
