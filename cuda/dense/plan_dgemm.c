/* dgemm's plan: scale every line; then for each tile of C, split and multiply one stretch of K
 * after another, and combine. An operand's planes are kept for as long as its tile stays put. */
#include <string.h>

#include "base/error.h"
#include "cuda/dense/plan.h"

enum {
    /* 2^16 products of two s8 values sum to at most 2^30, so s32 cannot overflow. */
    MAX_PRODUCTS_IN_A_SUM = 65536,
    MAX_TILE_SIDE = 32768, /* a tile's outputs are counted in 32 bits */
    MAX_TILES = 1 << 16,
    SPANS_BYTES = 16,
    TABLE_BYTES = (T4_OZAKI_MAX_MODULI + 1) * T4_OZAKI_MODULUS_BYTES,
};

/* ---- Tiling ---- */

static size_t summary_bytes(const t4_gemm *gemm)
{
    return SPANS_BYTES + (gemm->m + gemm->n) * T4_OZAKI_SUMMARY_BYTES;
}

static int64_t pitch_of(int64_t rows)
{
    return t4_round_up(rows, 16);
}

static void measure(const t4_gemm *gemm, const t4_dgemm_recipe *recipe, t4_dgemm_tiling *tiling)
{
    int64_t line_bytes = recipe->e2m1 ? tiling->k / 2 : tiling->k;
    tiling->a_bytes = tiling->m * t4_dgemm_planes(recipe, recipe->a_limbs) * line_bytes;
    tiling->b_bytes = tiling->n * t4_dgemm_planes(recipe, recipe->b_limbs) * line_bytes;
    tiling->sum_bytes = pitch_of(t4_min(tiling->m, gemm->m)) * t4_min(tiling->n, gemm->n) *
                        t4_dgemm_sum_planes(recipe) * (recipe->modulus_count ? 1 : 8);
    tiling->scratch_bytes =
        t4_round_up(summary_bytes(gemm), 256) + t4_round_up(4 * (gemm->m + gemm->n), 256) +
        t4_round_up(TABLE_BYTES, 256) + tiling->a_bytes + tiling->b_bytes + tiling->sum_bytes;
}

/* The size of the fewest equal parts that are at most about `most`. */
static int64_t even_part(int64_t size, int64_t most, int64_t unit)
{
    return t4_round_up(t4_ceil_div(size, t4_ceil_div(size, most / unit * unit)), unit);
}

static int64_t halved(int64_t size, int64_t unit)
{
    return t4_round_up(size / 2, unit);
}

t4_dgemm_tiling t4_dgemm_tile(const t4_gemm *gemm, const t4_dgemm_recipe *recipe, size_t limit)
{
    if (gemm->m == 0 || gemm->n == 0 || gemm->k == 0)
        return (t4_dgemm_tiling){0};
    int64_t longest_diagonal = t4_min(recipe->a_limbs, recipe->b_limbs);
    t4_dgemm_tiling t = {
        .m = even_part(gemm->m, MAX_TILE_SIDE, T4_OZAKI_TILE_M),
        .n = even_part(gemm->n, MAX_TILE_SIDE, T4_OZAKI_TILE_N),
        .k = even_part(gemm->k, MAX_PRODUCTS_IN_A_SUM / longest_diagonal, T4_OZAKI_TILE_K)};
    /* Cutting K costs a pass over the sums and keeps no planes for reuse, so it goes last. */
    for (measure(gemm, recipe, &t); t.scratch_bytes > limit; measure(gemm, recipe, &t)) {
        int64_t m = t.m > T4_OZAKI_TILE_M ? t.m : 0, n = t.n > T4_OZAKI_TILE_N ? t.n : 0;
        if (t.k > T4_OZAKI_TILE_K && t.k > 4 * t4_max(m, n))
            t.k = halved(t.k, T4_OZAKI_TILE_K);
        else if (m && m >= n)
            t.m = halved(m, T4_OZAKI_TILE_M);
        else if (n)
            t.n = halved(n, T4_OZAKI_TILE_N);
        else
            break;
    }
    return t;
}

/* ---- Scales ---- */

static t4_status plan_operand_scales(const t4_dgemm_job *job, t4_lines lines, int64_t first_line,
                                     t4_address span, t4_plan *plan, t4_error *error)
{
    t4_ozaki_scale_params params = {
        .lines = t4_dense_lines_at(lines, sizeof(double), 0, lines.count, 0),
        .summaries = job->spans + SPANS_BYTES + first_line * T4_OZAKI_SUMMARY_BYTES,
        .scales = job->scales + 4 * first_line,
        .span = span,
        .k = job->gemm->k,
        .lanes = lines.along_k ? T4_OZAKI_SURVEY_LANES : 1,
        .bits = job->recipe.bits};
    int64_t runs =
        lines.count * params.lanes * t4_ceil_div(params.k, T4_OZAKI_SURVEY_RUN * params.lanes);
    const char *kernels[] = {"dgemm_find_tops",
                             params.bits ? "dgemm_sum_squares" : "dgemm_find_bottoms",
                             "dgemm_choose_scales"};
    for (int i = 0; i < 3; i++) {
        t4_launch launch = t4_stream_launch(job->target, "dense/dgemm_scale", kernels[i],
                                            i < 2 ? runs : lines.count, T4_STREAM_BLOCKS_PER_SM);
        T4_TRY(t4_plan_launch(plan, &launch, &params, sizeof params, error));
    }
    return T4_OK;
}

t4_status t4_dgemm_plan_scales(t4_dgemm_job *job, t4_plan *plan, t4_error *error)
{
    const t4_gemm *gemm = job->gemm;
    if (!t4_gemm_changes_c(gemm) || !t4_gemm_has_product(gemm))
        return T4_OK;
    job->spans = t4_plan_scratch(plan, job->workspace, summary_bytes(gemm));
    job->scales = t4_plan_scratch(plan, job->workspace, 4 * (gemm->m + gemm->n));
    T4_TRY(t4_plan_fill(plan, job->spans, 0, summary_bytes(gemm), error));
    T4_TRY(plan_operand_scales(job, t4_rows_of_a(gemm), 0, job->spans, plan, error));
    return plan_operand_scales(job, t4_columns_of_b(gemm), gemm->m, job->spans + 4, plan, error);
}

/* ---- The product ---- */

typedef struct range {
    int64_t first, count;
} range;

static range part_of(int64_t size, int64_t first, int64_t most)
{
    return (range){first, t4_min(most, size - first)};
}

typedef struct operand {
    t4_lines lines;
    t4_address scales, planes;
    int limbs;
    bool is_b;
    range held_lines, held_k; /* what the planes hold now */
} operand;

typedef struct planner {
    const t4_dgemm_job *job;
    t4_plan *plan;
    t4_dgemm_tiling tiling;
    operand a, b;
    t4_address table, sums;
} planner;

static t4_status plan_table(const planner *p, t4_error *error)
{
    t4_ozaki_moduli_params params = {.table = p->table, .count = p->job->recipe.modulus_count};
    memcpy(params.moduli, p->job->recipe.moduli, sizeof params.moduli);
    t4_launch launch = {"dense/dgemm_scale", "dgemm_tabulate_moduli", {1}, 32, 0};
    return params.count ? t4_plan_launch(p->plan, &launch, &params, sizeof params, error) : T4_OK;
}

static t4_status plan_split(const planner *p, operand *x, range lines, range k, t4_error *error)
{
    static const char *const KERNELS[2][2] = {
        {"dgemm_split_slices_s8", "dgemm_split_slices_e2m1"},
        {"dgemm_split_residues_s8", "dgemm_split_residues_e2m1"}};
    if (x->held_k.count && x->held_lines.first == lines.first && x->held_k.first == k.first)
        return T4_OK;
    x->held_lines = lines;
    x->held_k = k;
    const t4_dgemm_recipe *recipe = &p->job->recipe;
    int64_t padded_lines = t4_round_up(lines.count, x->is_b ? T4_OZAKI_TILE_N : T4_OZAKI_TILE_M);
    t4_ozaki_split_params params = {
        .lines = t4_dense_lines_at(x->lines, sizeof(double), lines.first, lines.count, k.first),
        .scales = x->scales + 4 * lines.first,
        .table = p->table,
        .planes = x->planes,
        .k = k.count,
        .panels = padded_lines / T4_OZAKI_PANEL,
        .chunks = t4_round_up(k.count, T4_OZAKI_TILE_K) / T4_OZAKI_CHUNK,
        .pieces = recipe->modulus_count ? recipe->modulus_count : x->limbs,
        .highest_first = x->is_b};
    t4_launch launch = t4_stream_launch(p->job->target, "dense/dgemm_split",
                                        KERNELS[recipe->modulus_count > 0][recipe->e2m1],
                                        padded_lines * params.chunks, T4_SPLIT_BLOCKS_PER_SM);
    return t4_plan_launch(p->plan, &launch, &params, sizeof params, error);
}

/* Residues of two limbs take a launch for each of their three diagonals, which add up in place. */
static t4_status plan_multiply(const planner *p, range m, range n, range k, t4_error *error)
{
    const t4_dgemm_recipe *recipe = &p->job->recipe;
    t4_ozaki_multiply_params params = {.a = p->a.planes,
                                       .b = p->b.planes,
                                       .table = recipe->modulus_count ? p->table : 0,
                                       .sums = p->sums,
                                       .a_planes = t4_dgemm_planes(recipe, recipe->a_limbs),
                                       .b_planes = t4_dgemm_planes(recipe, recipe->b_limbs),
                                       .a_limbs = recipe->a_limbs,
                                       .b_limbs = recipe->b_limbs,
                                       .m = m.count,
                                       .n = n.count,
                                       .pitch = pitch_of(m.count),
                                       .k_tiles = t4_ceil_div(k.count, T4_OZAKI_TILE_K)};
    int64_t tiles = t4_ceil_div(m.count, T4_OZAKI_TILE_M) * t4_ceil_div(n.count, T4_OZAKI_TILE_N);
    for (int diagonal = 0; diagonal < (recipe->modulus_count && recipe->e2m1 ? 3 : 1); diagonal++) {
        params.diagonal = diagonal;
        params.first_modulus = diagonal == 2; /* the first is 169, the weight of this diagonal */
        params.accumulate = k.first > 0 || diagonal > 0;
        t4_launch launch = {"dense/dgemm_multiply",
                            recipe->e2m1 ? "dgemm_multiply_e2m1" : "dgemm_multiply_s8",
                            {tiles, t4_dgemm_sum_planes(recipe) - params.first_modulus},
                            T4_OZAKI_THREADS,
                            T4_OZAKI_SHARED_BYTES};
        if (launch.grid[1])
            T4_TRY(t4_plan_launch(p->plan, &launch, &params, sizeof params, error));
    }
    return T4_OK;
}

static t4_status plan_combine(const planner *p, range m, range n, t4_error *error)
{
    const t4_gemm *gemm = p->job->gemm;
    const t4_dgemm_recipe *recipe = &p->job->recipe;
    t4_ozaki_combine_params params = {
        .a = t4_dense_lines_at(p->a.lines, sizeof(double), m.first, m.count, 0),
        .b = t4_dense_lines_at(p->b.lines, sizeof(double), n.first, n.count, 0),
        .a_scales = p->a.scales + 4 * m.first,
        .b_scales = p->b.scales + 4 * n.first,
        .table = p->table,
        .sums = p->sums,
        .c = gemm->c + sizeof(double) * (m.first + n.first * gemm->ldc),
        .alpha = gemm->alpha,
        .beta = gemm->beta,
        .ldc = gemm->ldc,
        .k = gemm->k,
        .pitch = pitch_of(m.count),
        .count = t4_dgemm_sum_planes(recipe),
        .is_plain = gemm->alpha == 1 && gemm->beta == 0};
    const char *kernel = !t4_gemm_has_product(gemm) ? "dgemm_scale_c"
                         : recipe->modulus_count    ? "dgemm_combine_residues"
                         : recipe->e2m1             ? "dgemm_combine_base_13"
                                                    : "dgemm_combine_base_256";
    t4_launch launch = t4_stream_launch(p->job->target, "dense/dgemm_combine", kernel,
                                        m.count * n.count, T4_COMBINE_BLOCKS_PER_SM);
    return t4_plan_launch(p->plan, &launch, &params, sizeof params, error);
}

static t4_status plan_tile(planner *p, range m, range n, t4_error *error)
{
    const t4_gemm *gemm = p->job->gemm;
    for (int64_t first = 0; first < gemm->k && t4_gemm_has_product(gemm); first += p->tiling.k) {
        range k = part_of(gemm->k, first, p->tiling.k);
        T4_TRY(plan_split(p, &p->a, m, k, error));
        T4_TRY(plan_split(p, &p->b, n, k, error));
        T4_TRY(plan_multiply(p, m, n, k, error));
    }
    return plan_combine(p, m, n, error);
}

static t4_status lay_out_scratch(planner *p, t4_error *error)
{
    const t4_dgemm_job *job = p->job;
    const t4_gemm *gemm = job->gemm;
    t4_dgemm_tiling t = p->tiling = t4_dgemm_tile(gemm, &job->recipe, job->scratch_limit);
    if (t.scratch_bytes > job->scratch_limit)
        return T4_BAD_INPUT(
            error, "dgemm's smallest tile needs %zu bytes of scratch space, but the limit is %zu",
            t.scratch_bytes, job->scratch_limit);
    double tiles =
        (double)t4_ceil_div(gemm->m, t.m) * t4_ceil_div(gemm->n, t.n) * t4_ceil_div(gemm->k, t.k);
    if (tiles > MAX_TILES)
        return T4_BAD_INPUT(error,
                            "%zu bytes of scratch space cut this dgemm into %.0f tiles, and a plan "
                            "holds %d; raise the limit",
                            job->scratch_limit, tiles, MAX_TILES);
    p->table = t4_plan_scratch(p->plan, job->workspace, TABLE_BYTES);
    p->a.planes = t4_plan_scratch(p->plan, job->workspace, t.a_bytes);
    p->b.planes = t4_plan_scratch(p->plan, job->workspace, t.b_bytes);
    p->sums = t4_plan_scratch(p->plan, job->workspace, t.sum_bytes);
    return plan_table(p, error);
}

t4_status t4_dgemm_plan_product(const t4_dgemm_job *job, t4_plan *plan, t4_error *error)
{
    const t4_gemm *gemm = job->gemm;
    if (!t4_gemm_changes_c(gemm))
        return T4_OK;
    planner p = {.job = job,
                 .plan = plan,
                 .tiling = {.m = MAX_TILE_SIDE, .n = MAX_TILE_SIDE},
                 .a = {t4_rows_of_a(gemm), job->scales, .limbs = job->recipe.a_limbs},
                 .b = {t4_columns_of_b(gemm), job->scales + 4 * gemm->m,
                       .limbs = job->recipe.b_limbs, .is_b = true}};
    if (t4_gemm_has_product(gemm))
        T4_TRY(lay_out_scratch(&p, error));
    for (int64_t n = 0; n < gemm->n; n += p.tiling.n)
        for (int64_t m = 0; m < gemm->m; m += p.tiling.m)
            T4_TRY(plan_tile(&p, part_of(gemm->m, m, p.tiling.m), part_of(gemm->n, n, p.tiling.n),
                             error));
    return T4_OK;
}
