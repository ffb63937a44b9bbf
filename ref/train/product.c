/* It works on 16 x 8 outputs at a time, only because the instruction in ref/isa is that size. */
#include "ref/train/product.h"

#include <stdlib.h>

#include "base/address.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "ref/fast/fast.h"
#include "ref/isa/float.h"
#include "ref/isa/mma.h"

enum {
    ROWS = 16,
    COLUMNS = 8
};

/* As [blocks of `height`][slices][height][8], padded with zeros. */
static uint16_t *arrange(const t4_operand *operand, int64_t depth, int64_t slices, int height)
{
    const uint16_t *values = t4_host_pointer(operand->values);
    uint16_t *blocks =
        calloc((size_t)(t4_round_up(operand->size, height) * slices * 8 + 1), sizeof *blocks);
    if (!blocks)
        return NULL;
    T4_PARALLEL_FOR(operand->size * depth > 1 << 18)
    for (int64_t i = 0; i < operand->size; i++)
        for (int64_t d = 0; d < depth; d++)
            blocks[((i / height * slices + d / 8) * height + i % height) * 8 + d % 8] =
                values[operand->across ? d * operand->size + i : i * depth + d];
    return blocks;
}

static void add_chains(t4_arch arch, const uint16_t *a, const uint16_t *b, int64_t slices,
                       int64_t chain, float total[ROWS * COLUMNS])
{
    for (int64_t first = 0; first < slices; first += chain) {
        uint32_t sums[ROWS * COLUMNS] = {0};
        for (int64_t slice = first; slice < t4_min(first + chain, slices); slice++)
            t4_mma_m16n8k8_f32(arch, a + slice * ROWS * 8, b + slice * COLUMNS * 8, sums);
        for (int i = 0; i < ROWS * COLUMNS; i++)
            total[i] += t4_f32_from_bits(sums[i]);
    }
}

static void multiply(const t4_product *product, t4_arch arch, const uint16_t *a, const uint16_t *b,
                     int64_t steps, int64_t chain, float *sums)
{
    int64_t rows = product->a.size, columns = product->b.size, slices = 4 * steps;
    T4_PARALLEL_FOR(rows * columns * steps > 1 << 16, collapse(2))
    for (int64_t top = 0; top < rows; top += ROWS)
        for (int64_t left = 0; left < columns; left += COLUMNS) {
            float total[ROWS * COLUMNS] = {0};
            add_chains(arch, a + top * slices * 8, b + left * slices * 8, slices, chain, total);
            for (int64_t i = top; i < t4_min(top + ROWS, rows); i++)
                for (int64_t j = left; j < t4_min(left + COLUMNS, columns); j++)
                    sums[i * columns + j] = total[(i - top) * COLUMNS + j - left];
        }
}

t4_status t4_ref_product(const t4_product *product, t4_arch arch, bool may_be_thin, float **sums,
                         t4_error *error)
{
    int64_t steps = t4_ceil_div(product->depth, 32);
    bool is_thin =
        may_be_thin && t4_min(product->a.size, product->b.size) <= 64 && product->depth > 64;
    int64_t chain = 4 * (is_thin ? t4_ceil_div(steps, 8) : steps);
    *sums = calloc((size_t)t4_product_outputs(product) + 1, sizeof **sums);
    if (*sums && t4_fast_product(product, arch, 8 * chain, *sums))
        return T4_OK;
    uint16_t *a = arrange(&product->a, product->depth, 4 * steps, ROWS),
             *b = arrange(&product->b, product->depth, 4 * steps, COLUMNS);
    if (*sums && a && b) {
        multiply(product, arch, a, b, steps, chain, *sums);
    } else {
        free(*sums);
        *sums = NULL;
    }
    free(a);
    free(b);
    return *sums ? T4_OK : T4_NO_MEMORY(error, "the twin of a dense product");
}
