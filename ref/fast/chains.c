/* Chains of mma, and the order in which they are added. */
#include "base/util.h"
#include "ref/fast/tiles.h"

t4_fast_tile t4_fast_new_tile(int64_t columns)
{
    /* An odd number of cache lines spreads the rows over the cache's sets. */
    int64_t width = t4_round_up(columns, T4_FAST_STEP) + T4_FAST_STEP + 32;
    return (t4_fast_tile){t4_fast_zeros(T4_FAST_OUTPUTS * width, sizeof(uint16_t)), .width = width};
}

static void clear(t4_fast_line *lines, int64_t count)
{
    memset(lines, 0, (size_t)count * sizeof *lines);
}

static bool run_chain(const t4_fast_loops *loops, const t4_fast_order *order,
                      const t4_fast_tile *tile, const t4_fast_block *x, int64_t first, int64_t end,
                      t4_fast_line *chain)
{
    t4_mma_rules rules = t4_mma_rules_of(order->arch);
    t4_fast_weights w;
    _Alignas(64) t4_fast_line step[T4_FAST_ROWS];
    clear(chain, x->rows);
    for (int plane = x->planes - 1; plane >= 0; plane--) {
        for (int64_t column = first; column < end; column += T4_FAST_STEP) {
            t4_fast_prefetch(tile->next, column / T4_FAST_STEP, 1);
            if (!loops->arrange(tile->values + column, 2 * tile->width, order->places, &w))
                return false;
            if (tile->scales)
                clear(step, x->rows);
            loops->mma(rules, &w, (int)t4_min(T4_FAST_STEP, end - column),
                       x->values + (plane * x->columns + column) / 8 * x->rows, x->rows,
                       tile->scales ? step : chain);
            if (tile->scales)
                loops->add_scaled(chain, step, tile->scales[column / T4_FAST_STEP], x->rows);
        }
        for (int64_t row = 0; plane > 0 && row < x->rows; row++)
            for (int i = 0; i < T4_FAST_OUTPUTS; i++)
                chain[row][i] *= 0x1p-11f;
    }
    return true;
}

bool t4_fast_add_chains(const t4_fast_loops *loops, const t4_fast_order *order,
                        const t4_fast_tile *tile, const t4_fast_block *x, t4_fast_line *totals)
{
    _Alignas(64) t4_fast_line split[T4_FAST_ROWS], chain[T4_FAST_ROWS];
    clear(totals, x->rows);
    for (int64_t first = 0; first < x->columns;) {
        clear(split, x->rows);
        for (int k_slice = 0; k_slice < order->k_slices; k_slice++, first += order->length) {
            int64_t end = t4_min(x->columns, first + order->length);
            if (!run_chain(loops, order, tile, x, first, end, chain))
                return false;
            loops->add(split, chain, x->rows);
        }
        loops->add(totals, split, x->rows);
    }
    return true;
}
