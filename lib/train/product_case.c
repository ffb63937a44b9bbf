#include "lib/train/product_case.h"

#include "base/util.h"

/* Rows, columns and depth. */
static void draw_sizes(const t4_builder *builder, int64_t sizes[3])
{
    t4_draws *draws = builder->request.draws;
    int64_t index = builder->request.index;
    if (index % 2) {
        int narrow = (int)t4_draw_bits(draws, 1);
        sizes[narrow] = t4_draw_size(draws, 64, 16);
        sizes[!narrow] = t4_builder_size(builder, 70, 32);
        sizes[2] = 64 + t4_builder_size(builder, 300, 32);
    } else {
        sizes[0] = 64 + t4_builder_size(builder, 100, 64);
        sizes[1] = 64 + t4_builder_size(builder, 230, 64);
        sizes[2] = t4_builder_size(builder, 130, 32);
        if (t4_draw_one_in(draws, 4))
            sizes[t4_draw_bits(draws, 1)] = t4_draw_size(draws, 64, 8);
    }
    /* Rows of whole octets are read in place, and whole tiles end in another way. */
    int64_t unit = index / 2 % 3 == 0 ? 8 : index / 2 % 6 == 1 && index % 2 == 0 ? 128 : 1;
    for (int i = 0; i < 3; i++)
        sizes[i] = t4_round_up(sizes[i], i == 2 ? t4_min(unit, 8) : unit);
}

t4_linear_shape t4_pick_product(t4_builder *builder, t4_pass pass, t4_product *product)
{
    static const int axes[T4_PASSES][3] = {{0, 1, 2}, {0, 2, 1}, {2, 0, 1}}; /* of m, n and k */
    static const char *const names[T4_PASSES][2] = {{"x", "w"}, {"dy", "w"}, {"dy", "x"}};
    int64_t sizes[3];
    draw_sizes(builder, sizes);
    t4_linear_shape shape;
    shape.m =
        t4_pick_size(builder, "m", builder->request.index % 32 == 31 ? 0 : sizes[axes[pass][0]]);
    shape.n = t4_pick_size(builder, "n", sizes[axes[pass][1]]);
    shape.k = t4_pick_size(builder, "k", sizes[axes[pass][2]]);
    *product = t4_product_of(pass, shape, 0, 0);
    t4_pick_array(builder, &product->a.values, names[pass][0], T4_INPUT, T4_F16,
                  product->a.size * product->depth);
    t4_pick_array(builder, &product->b.values, names[pass][1], T4_INPUT, T4_F16,
                  product->b.size * product->depth);
    builder->test->flops = 2.0 * (double)shape.m * (double)shape.n * (double)shape.k;
    return shape;
}
