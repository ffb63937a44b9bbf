/* The entry points of dgemm. */
#include "base/error.h"
#include "base/text.h"
#include "lib/dense/dense.h"
#include "lib/device/device.h"
#include "ref/dense/dense.h"

static const t4_dgemm_options DEFAULTS = {0};

const char *const t4_dgemm_scheme_names[T4_DGEMM_SCHEMES] = {"oz2-int8", "oz1-int8", "oz2-fp4",
                                                             "oz1-fp4", "exact"};

const char *t4_dgemm_scheme_name(t4_dgemm_scheme scheme)
{
    return (unsigned)scheme < T4_DGEMM_SCHEMES ? t4_dgemm_scheme_names[scheme] : "unknown";
}

t4_status t4_dgemm_scheme_parse(const char *name, t4_dgemm_scheme *scheme, t4_error *error)
{
    int index;
    T4_TRY(t4_parse_choice("scheme", name, t4_dgemm_scheme_names, T4_DGEMM_SCHEMES, &index, error));
    *scheme = index;
    return T4_OK;
}

static t4_status recipe_for_pieces(t4_dgemm_scheme scheme, int pieces, t4_dgemm_recipe *recipe,
                                   t4_error *error)
{
    *recipe = t4_dgemm_recipe_for_bits(scheme, T4_DGEMM_MAX_BITS);
    if (pieces < 0 || pieces > t4_dgemm_pieces(recipe))
        return T4_BAD_INPUT(error, "%s takes 1 to %d pieces, not %d; for more accuracy use exact",
                            t4_dgemm_scheme_name(scheme), t4_dgemm_pieces(recipe), pieces);
    while (t4_dgemm_pieces(recipe) > pieces)
        *recipe = t4_dgemm_recipe_for_bits(scheme, recipe->bits - 1);
    return T4_OK;
}

t4_status t4_dgemm_choose(const t4_dgemm_options *options, t4_dgemm_recipe *recipe, t4_error *error)
{
    if ((unsigned)options->scheme >= T4_DGEMM_SCHEMES)
        return T4_BAD_INPUT(error, "%d is no t4_dgemm_scheme", (int)options->scheme);
    if (options->scheme == T4_DGEMM_EXACT) {
        if (options->bits || options->pieces)
            return T4_BAD_INPUT(error, "exact takes neither bits nor pieces: the inputs decide");
        *recipe = t4_dgemm_recipe_for_spans(T4_DGEMM_EXACT_SPAN, T4_DGEMM_EXACT_SPAN);
        return T4_OK;
    }
    if (options->bits && options->pieces)
        return T4_BAD_INPUT(error, "give bits or pieces, not both: each decides the other");
    if (options->pieces)
        return recipe_for_pieces(options->scheme, options->pieces, recipe, error);
    if (options->bits < 0 || options->bits > T4_DGEMM_MAX_BITS)
        return T4_BAD_INPUT(error, "bits must be 1 to %d, not %d; for more accuracy use exact",
                            T4_DGEMM_MAX_BITS, options->bits);
    *recipe = t4_dgemm_recipe_for_bits(options->scheme,
                                       options->bits ? options->bits : T4_DGEMM_DEFAULT_BITS);
    return T4_OK;
}

size_t t4_dgemm_scratch_limit(const t4_dgemm_options *options)
{
    return options->scratch_limit ? options->scratch_limit : (size_t)4 << 30;
}

static t4_dgemm_needs needs_of(const t4_gemm *gemm, const t4_dgemm_recipe *recipe, size_t limit)
{
    return (t4_dgemm_needs){recipe->bits, t4_dgemm_pieces(recipe), t4_dgemm_gemms(recipe),
                            t4_dgemm_tile(gemm, recipe, limit).scratch_bytes};
}

t4_status t4_dgemm_query(const t4_gemm *gemm, const t4_dgemm_options *options,
                         t4_dgemm_needs *needs, t4_error *error)
{
    options = options ? options : &DEFAULTS;
    t4_dgemm_recipe recipe;
    T4_TRY(t4_gemm_check_sizes(gemm, error));
    T4_TRY(t4_dgemm_choose(options, &recipe, error));
    size_t limit = t4_dgemm_scratch_limit(options);
    *needs = needs_of(gemm, &recipe, limit);
    if (needs->scratch_bytes > limit)
        return T4_BAD_INPUT(
            error, "dgemm's smallest tile needs %zu bytes of scratch space, but the limit is %zu",
            needs->scratch_bytes, limit);
    return T4_OK;
}

static t4_status accept_spans(const int spans[2], t4_dgemm_recipe *recipe, t4_error *error)
{
    int widest = (int)t4_max(spans[0], spans[1]);
    if (widest > T4_DGEMM_EXACT_SPAN)
        return T4_BAD_INPUT(error,
                            "exact takes rows and columns whose set bits span at most %d places, "
                            "but one spans %d; the other schemes round its smallest values away",
                            T4_DGEMM_EXACT_SPAN, widest);
    *recipe = t4_dgemm_recipe_for_spans(spans[0], spans[1]);
    return T4_OK;
}

static bool multiplies(const t4_gemm *gemm)
{
    return t4_gemm_changes_c(gemm) && t4_gemm_has_product(gemm);
}

t4_status t4_dgemm_exact_recipe(const t4_gemm *gemm, const double *a, const double *b,
                                t4_dgemm_recipe *recipe, t4_error *error)
{
    t4_lines rows = t4_rows_of_a(gemm), columns = t4_columns_of_b(gemm);
    int spans[2] = {0, 0};
    if (multiplies(gemm)) {
        spans[0] = t4_dgemm_span_ref(&rows, a, gemm->k);
        spans[1] = t4_dgemm_span_ref(&columns, b, gemm->k);
    }
    return accept_spans(spans, recipe, error);
}

static t4_status run_twin(t4_dgemm_job *job, t4_error *error)
{
    const t4_gemm *gemm = job->gemm;
    const double *a = t4_host_pointer(gemm->a), *b = t4_host_pointer(gemm->b);
    if (!job->recipe.bits)
        T4_TRY(t4_dgemm_exact_recipe(gemm, a, b, &job->recipe, error));
    return t4_dgemm_ref(gemm, job->recipe.bits, a, b, t4_host_pointer(gemm->c), error);
}

/* Runs what is planned so far and takes it off the plan, which keeps its scratch space. */
static t4_status measure_spans(t4_device *device, t4_dgemm_job *job, t4_plan *plan, t4_error *error)
{
    int spans[2] = {0, 0};
    if (multiplies(job->gemm)) {
        T4_TRY(t4_device_run(device, plan, job->workspace, error));
        T4_TRY(t4_device_wait(device, job->workspace->stream, error));
        T4_TRY(t4_device_read(device, job->spans, spans, sizeof spans, error));
        plan->count = 0;
    }
    return accept_spans(spans, &job->recipe, error);
}

static t4_status run_kernels(t4_device *device, t4_dgemm_job *job, t4_plan *plan, t4_error *error)
{
    T4_TRY(t4_dgemm_plan_scales(job, plan, error));
    if (!job->recipe.bits)
        T4_TRY(measure_spans(device, job, plan, error));
    T4_TRY(t4_dgemm_plan_product(job, plan, error));
    return t4_device_run(device, plan, job->workspace, error);
}

t4_status t4_dgemm(t4_device *device, const t4_gemm *gemm, const t4_dgemm_options *options,
                   const t4_workspace *workspace, t4_dgemm_needs *used, t4_error *error)
{
    options = options ? options : &DEFAULTS;
    t4_dgemm_needs needs;
    T4_TRY(t4_gemm_check(gemm, sizeof(double), error));
    T4_TRY(t4_dgemm_query(gemm, options, &needs, error));
    /* Whatever recipe exact ends up with is tiled to fit what the query asked for. */
    t4_dgemm_job job = {&device->target, gemm, workspace, .scratch_limit = needs.scratch_bytes};
    T4_TRY(t4_dgemm_choose(options, &job.recipe, error));

    t4_plan plan = {0};
    t4_status status = device->info.backend == T4_BACKEND_REF
                           ? run_twin(&job, error)
                           : run_kernels(device, &job, &plan, error);
    t4_plan_free(&plan);
    if (status == T4_OK && used)
        *used = needs_of(gemm, &job.recipe, job.scratch_limit);
    return status;
}
