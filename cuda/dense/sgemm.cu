/* The tuned sgemm for each pair of transposes, with a large tile and with a small one. */
#include "cuda/dense/sgemm.cuh"

template <bool TransposeA, bool TransposeB>
using Large = Sgemm<2, 2, 2, 4, T4_SGEMM_LARGE_DEPTH, TransposeA, !TransposeB>;
template <bool TransposeA, bool TransposeB>
using Small = Sgemm<2, 2, 1, 2, T4_SGEMM_SMALL_DEPTH, TransposeA, !TransposeB>;

#define SGEMM(name, Shape, SIZE, transpose_a, transpose_b)                                         \
    KERNEL(T4_SGEMM_THREADS, T4_SGEMM_##SIZE##_BLOCKS_PER_SM) name(const t4_sgemm_params p)        \
    {                                                                                              \
        using Block = Shape<transpose_a, transpose_b>;                                             \
        static_assert(Block::THREADS == T4_SGEMM_THREADS &&                                        \
                          Block::TILE_M == T4_SGEMM_##SIZE##_TILE &&                               \
                          Block::TILE_N == Block::TILE_M,                                          \
                      "the plan has another shape");                                               \
        Block::run(p);                                                                             \
    }

SGEMM(sgemm_large_nn, Large, LARGE, false, false)
SGEMM(sgemm_large_nt, Large, LARGE, false, true)
SGEMM(sgemm_large_tn, Large, LARGE, true, false)
SGEMM(sgemm_large_tt, Large, LARGE, true, true)
SGEMM(sgemm_small_nn, Small, SMALL, false, false)
SGEMM(sgemm_small_nt, Small, SMALL, false, true)
SGEMM(sgemm_small_tn, Small, SMALL, true, false)
SGEMM(sgemm_small_tt, Small, SMALL, true, true)
