/* Three ways to turn a word of eight INT4 codes into f16 values less a zero point, for
 * tools/count_sass.py to count. `copy` is the loads and stores that all of them share. */
#include "cuda/matmul/codes.cuh"

template <class Decode>
DEVICE void study(u64 in, u64 out, Decode decode)
{
    Words<2> word_and_zero = load<2>(in + 8 * thread_index());
    Words<4> pairs;
    UNROLL
    for (int pair = 0; pair < 4; pair++)
        pairs[pair] = decode(word_and_zero[0], word_and_zero[1], pair);
    store(out + 16 * thread_index(), pairs);
}

KERNEL(WARP, 1) copy(u64 in, u64 out)
{
    store(out + 16 * thread_index(), load<4>(in + 16 * thread_index()));
}

KERNEL(WARP, 1) lop3_unsigned(u64 in, u64 out)
{
    study(in, out, [](u32 word, u32 zero, int pair) {
        return UnsignedCodes<4>::values({word}, zero, 0, pair);
    });
}

KERNEL(WARP, 1) lop3_signed(u64 in, u64 out)
{
    study(in, out,
          [](u32 word, u32, int pair) { return SignedCodes<4>::values({word}, 0, 0, pair); });
}

DEVICE u16 extract_and_convert(u32 word, u32 zero, int nibble)
{
    u32 code;
    u16 half;
    asm("bfe.u32 %0, %1, %2, 4;" : "=r"(code) : "r"(word), "r"(4 * nibble));
    asm("cvt.rn.f16.s32 %0, %1;" : "=h"(half) : "r"(code - zero));
    return half;
}

KERNEL(WARP, 1) bfe_cvt(u64 in, u64 out)
{
    study(in, out, [](u32 word, u32 zero, int pair) {
        return pair_of(extract_and_convert(word, zero, 2 * pair),
                       extract_and_convert(word, zero, 2 * pair + 1));
    });
}
