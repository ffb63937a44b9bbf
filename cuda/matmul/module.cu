/* The skeleton that all matmul kernels share. It is compiled once for each row of decoders.def,
 * with T4_DECODER set to decoder_NAME. The contract is in ref/matmul.h. */
#include "cuda/matmul/dequant.cuh"
#include "cuda/matmul/epilogue.cuh"
#include "cuda/matmul/handover.cuh"
#include "cuda/matmul/in_turn.cuh"
#include "cuda/matmul/joined.cuh"
#include "cuda/matmul/routed.cuh"
#include "cuda/matmul/simt.cuh"
#include "cuda/matmul/tilings.h"
#include "cuda/matmul/transposed.cuh"

/* Short kernels cannot afford to wait for the bias at the end; long ones need the registers. */
template <class Format, class Shape>
constexpr bool FETCHES_EARLY = Shape::BLOCK_M <= 16 &&
                               (Format::PRESCALED || (Format::ROOMY && !Shape::CONVERTS_X));

template <template <class, class> class Engine, class Format, class Shape, class Params>
DEVICE void run_matmul(const t4_matmul_params &p, const Params &engine_params)
{
    using Loop = Engine<Format, Shape>;
    constexpr bool fetch_early = FETCHES_EARLY<Format, Shape>, hands_over = Loop::HANDS_OVER;
    Format format(p.w, thread_index() % WARP);
    NO_UNROLL
    for (u32 turn = 0;; turn++) {
        Piece piece = piece_at<hands_over>(p, turn);
        if (piece.item >= p.items)
            return;
        Work work = locate<Shape>(p, piece.item);
        Epilogue<Shape, Loop> epilogue{p, work};
        Loop loop(engine_params, work, format);
        if constexpr (hands_over) {
            if (turn >= p.whole_waves) {
                fit_to_item<Shape>(piece, p, work);
                if (piece.to == 0)
                    continue;
                Handover taken{p, block_index() - 1};
                if (piece.from && taken.is_announced())
                    loop.template hand_over<false>(taken, work, piece.from);
                else
                    piece.from = 0;
                narrow_to(work, piece);
            }
        }
        loop.accumulate([&] {
            if (fetch_early)
                epilogue.fetch_constants();
        });
        if (!fetch_early) {
            /* Found again, or they would hold registers throughout. */
            piece = piece_at<hands_over>(p, turn + zero_after(turn, p));
            epilogue.work = locate<Shape>(p, piece.item);
            fit_to_item<Shape>(piece, p, epilogue.work);
        }
        if constexpr (hands_over) {
            if (piece.to < p.chain_steps) {
                Handover given{p, block_index()};
                loop.template hand_over<true>(given, epilogue.work, piece.to);
                given.announce();
                continue;
            }
            loop.finish();
        }
        if (!fetch_early)
            epilogue.fetch_constants();
        epilogue.run(loop);
    }
}

/* A layer of a few, or else the expert of this row of the grid. */
DEVICE t4_matmul_params locate_product(const t4_joined_params &joined, u32 &item)
{
    if (!joined.common.routing.count)
        return locate_part(joined, item);
    t4_matmul_params p = joined.common;
    narrow_to_group<T4_EXPERT_FORWARD>(p, group_at(p.routing, block_index_y() + (item >> 31)));
    return p;
}

template <class Format, class Shape>
DEVICE void run_joined(const t4_joined_params &joined)
{
    using Loop = JoinedMma<Format, Shape>;
    const t4_routing &routing = joined.common.routing;
    if (routing.count && !has_product<Shape>(joined.common, group_at(routing, block_index_y())))
        return;
    u32 item = block_index();
    const t4_matmul_params p = locate_product(joined, item);
    Format format(p.w, thread_index() % WARP);
    Work work = locate<Shape>(p, item);
    Epilogue<Shape, Loop> early{p, work};
    Loop loop(p, work, format);
    loop.accumulate([&] {
        if (FETCHES_EARLY<Format, Shape>)
            early.fetch_constants();
    });
    /* Found again, or the part's own values would hold registers throughout. */
    item = block_index() + zero_after(as_bits(loop.sums[0][0][0]), p);
    const t4_matmul_params again = locate_product(joined, item);
    Epilogue<Shape, Loop> epilogue{again, locate<Shape>(again, item), early.exponents,
                                   early.fetched};
    if (!FETCHES_EARLY<Format, Shape>)
        epilogue.fetch_constants();
    epilogue.run(loop);
}

template <class Format, class Shape>
DEVICE void run_grouped(t4_matmul_params p)
{
    t4_group group = group_at(p.routing, block_index_y());
    if (!has_product<Shape>(p, group))
        return;
    narrow_to_group<T4_EXPERT_ONE_SLICE>(p, group);
    p.tile_rows = p.m > Shape::SHORT_M ? Shape::BLOCK_M : Shape::SHORT_M;
    Format format(p.w, thread_index() % WARP);
    Work work = locate<Shape>(p, block_index());
    Mma<Format, Shape> loop(p, work, format);
    loop.accumulate([] {});
    Epilogue<Shape, Mma<Format, Shape>> epilogue{p, work};
    epilogue.fetch_constants();
    epilogue.run(loop);
}

/* The smaller tiling has the registers for a product that is not the launch's own. */
template <class Format, class Shape>
DEVICE void run_backward(const t4_backward_params &params)
{
    if constexpr (Shape::BLOCK_M > 64) {
        run_matmul<Transposed, Format, Shape>(params.matmul, params);
    } else {
        t4_backward_params own = params;
        if (own.matmul.routing.count) {
            t4_group group = group_at(own.matmul.routing, block_index_y());
            if (!has_product<Shape>(own.matmul, group))
                return;
            narrow_to_group<T4_EXPERT_TRANSPOSED>(own.matmul, group);
        }
        run_matmul<Transposed, Format, Routed<Shape>>(own.matmul, own);
    }
}

#define MATMUL_KERNEL(name, engine, threads, ...)                                                  \
    KERNEL(threads, 1) matmul_##name(const t4_matmul_params p)                                     \
    {                                                                                              \
        run_matmul<engine, ModuleFormat, Tiling<__VA_ARGS__>>(p, p);                               \
    }

#define JOINED_KERNEL(name, engine, threads, ...)                                                  \
    KERNEL(threads, 1) matmul_##name(const t4_joined_params p)                                     \
    {                                                                                              \
        run_joined<ModuleFormat, Converting<Routed<Tiling<__VA_ARGS__>>>>(p);                      \
    }

#define GROUPED_KERNEL(name, engine, threads, ...)                                                 \
    KERNEL(threads, 1) matmul_##name(const t4_matmul_params p)                                     \
    {                                                                                              \
        run_grouped<ModuleFormat, Routed<Tiling<__VA_ARGS__>>>(p);                                 \
    }

#define BACKWARD_KERNEL(name, engine, threads, ...)                                                \
    KERNEL(threads, 1) backward_##name(const t4_backward_params p)                                 \
    {                                                                                              \
        run_backward<ModuleFormat, Tiling<__VA_ARGS__>>(p);                                        \
    }

#define DECODER(name, codes, bits, scales, dequant_flops, ...) using decoder_##name = __VA_ARGS__;
#include "cuda/matmul/decoders.def"
using ModuleFormat = T4_DECODER;

T4_TILINGS(MATMUL_KERNEL)
T4_JOINED_TILING(JOINED_KERNEL)
T4_GROUPED_TILING(GROUPED_KERNEL)
T4_BACKWARD_TILINGS(BACKWARD_KERNEL)

KERNEL(T4_DEQUANT_THREADS, 4) dequant(const t4_dequant_params p)
{
    run_dequant<ModuleFormat>(p);
}
