/* The bytes, instructions and waves of each operation. Activations are f16. What they cost an
 * SM is in costs.def. */
#include <stdio.h>
#include <string.h>

#include "base/product.h"
#include "base/text.h"
#include "cuda/dense/plan.h"
#include "cuda/head/plan.h"
#include "lib/dense/dense.h"
#include "lib/matmul/matmul.h"
#include "lib/matmul/pack.h"
#include "predict/attention.h"
#include "predict/attention_backward.h"
#include "predict/int8.h"
#include "predict/model.h"
#include "predict/stages.h"

/* A launch on a stream, as clpeak measures it on a T4. */
#define CUBLAS_CALL_US 5.8

typedef struct request {
    const t4_machine *machine;
    const char *op, *format;
    int64_t m, n, k;
    t4_work *work;
    t4_error *error;
} request;

static double fill_of(double items, int places)
{
    return items / (ceil(items / places) * places);
}

/* For our own kernels. One that has not been named goes by its operation. */
static t4_status finish(const request *r)
{
    if (!*r->work->kernel)
        snprintf(r->work->kernel, sizeof r->work->kernel, "%s", r->op);
    t4_price_work(r->machine->profile, r->work);
    return T4_OK;
}

void t4_name_tiling(t4_work *work, t4_format format, bool backward, const t4_tiling *tiling,
                    int64_t rows)
{
    snprintf(work->kernel, sizeof work->kernel, "%s %s_%d", t4_usual_decoder(format)->module,
             tiling->in_turn ? "wide"
             : backward      ? "backward"
                             : "forward",
             (int)rows);
}

/* A kernel that puts off a step's last mma starts each item with as many on zeros. */
static double idle_flops(const t4_matmul_grid *grid, t4_format format, bool backward)
{
    bool puts_off =
        backward || (grid->tiling->block_m > 64 ? t4_usual_decoder(format)->scales == T4_SCALES_F16
                                                : !t4_formats[format].flat);
    return puts_off *
           (double)(grid->items * grid->threads * grid->tiling->put_off * T4_STEP_COLUMNS);
}

static t4_status packed_product(const request *r, int64_t m, int64_t n, int64_t k, bool backward)
{
    t4_format format = T4_FORMAT_S4;
    bool is_q4_0 = strcmp(r->format, T4_Q4_0) == 0;
    if (!is_q4_0)
        T4_TRY(t4_format_parse(r->format, &format, r->error));
    double weight_bytes = is_q4_0 ? 0.5 + 2.0 / T4_Q4_0_GROUP : t4_packed_bytes_a_weight(format);
    t4_target target = {r->machine->profile->arch, .sms = r->machine->profile->sms};
    int64_t steps = 2 * t4_ceil_div(k, 2 * T4_STEP_COLUMNS);
    t4_packing packing = {
        .layout = {.tiles = (unsigned)t4_ceil_div(n, T4_TILE_ROWS), .steps = (unsigned)steps},
        .scales_sums = t4_formats[format].flat};
    t4_matmul_options options = {.m = m, .path = T4_PATH_MMA};
    t4_layer_shape shape = {format, n, .steps = steps};
    t4_matmul_grid grid = backward ? t4_backward_grid_of(&shape, &packing.layout, &options, &target)
                                   : t4_matmul_grid_of(&shape, &packing, &options, &target);
    double weights = (double)(n * k), decoded = weights * (double)grid.tiles_m,
           rows = (double)grid.tile_rows;
    double partial_bytes = grid.splits > 1 ? 4.0 * (double)(grid.splits * m * n) : 0;
    if (grid.share_steps) /* about a tile for each block */
        partial_bytes += 4.0 * (double)(grid.blocks * t4_min(m, grid.tile_rows) * grid.threads);
    *r->work = (t4_work){weights * weight_bytes + 2.0 * (double)(m * k),
                         2.0 * (double)(m * n) + partial_bytes,
                         2 * weights * (double)m,
                         2 * decoded * rows + idle_flops(&grid, format, backward),
                         .fill = t4_matmul_fill(&grid),
                         .launches = 1};
    t4_name_tiling(r->work, format, backward, grid.tiling, grid.tile_rows);
    return finish(r);
}

static t4_status matmul(const request *r)
{
    return packed_product(r, r->m, r->n, r->k, false);
}

static t4_status matmul_int8(const request *r)
{
    t4_format format;
    T4_TRY(t4_format_parse(r->format, &format, r->error));
    *r->work = t4_int8_work(r->machine->profile, format, r->m, r->n, r->k);
    return T4_OK;
}

/* N is that of all the layers. Each eight rows decode the weights again. */
static t4_status joined_matmul(const request *r)
{
    T4_TRY(t4_check_range("joined_matmul's m", r->m, 1, T4_JOINED_MAX_M, r->error));
    T4_TRY(packed_product(r, 1, r->n, r->k, false));
    t4_work *work = r->work;
    double passes = (double)t4_ceil_div(r->m, 8);
    work->read_bytes += 2.0 * (double)((r->m - 1) * r->k);
    work->written_bytes *= (double)r->m;
    work->flops *= (double)r->m;
    work->mma_flops *= passes;
    return finish(r);
}

/* M tokens, each with 4 of 32 experts as in gpt-oss-20b. They spread evenly, and have a bias. */
static t4_status grouped_matmul(const request *r)
{
    int64_t choices = 4 * r->m, used = t4_min(choices, 32), rows = t4_ceil_div(choices, used);
    int64_t group = rows <= t4_joined_tiling.block_m ? 1 : t4_min(rows, t4_grouped_tiling.block_m);
    T4_TRY(packed_product(r, group, used * r->n, r->k, false));
    t4_work *work = r->work;
    double staged = r->m > 1 ? 2.0 * (double)(choices * r->k) : 0;
    work->read_bytes += 2.0 * (double)((r->m - group) * r->k + used * r->n) + staged;
    work->written_bytes = 2.0 * (double)(choices * r->n) + staged;
    work->flops = 2.0 * (double)choices * (double)(r->n * r->k);
    work->mma_flops *= group > 1 ? (double)t4_ceil_div(rows, group) : 1;
    work->launches = r->m > 1 ? 3 : 1;
    return finish(r);
}

static t4_status matmul_backward_input(const request *r)
{
    return packed_product(r, r->m, r->k, r->n, true);
}

static t4_status norm_gate_up(const request *r)
{
    T4_TRY(t4_check_range("norm_gate_up's m", r->m, 1, 16, r->error));
    T4_TRY(packed_product(r, r->m, 2 * r->n, r->k, false));
    r->work->written_bytes = 2.0 * (double)(r->m * r->n);
    r->work->fill = fill_of((double)t4_ceil_div(r->n, T4_TILE_ROWS), r->machine->profile->sms);
    return finish(r);
}

/* Bytes read and written, and FLOPs, for each of `count` elements. */
static t4_status stream(const request *r, int64_t count, double read, double written, double flops)
{
    double elements = (double)count;
    *r->work =
        (t4_work){read * elements, written * elements, flops * elements, .fill = 1, .launches = 1};
    return finish(r);
}

static t4_status dequant(const request *r)
{
    t4_format format;
    T4_TRY(t4_format_parse(r->format, &format, r->error));
    const t4_decoder *decoder = t4_usual_decoder(format);
    T4_TRY(stream(r, r->n * r->k, t4_packed_bytes_a_weight(format), 2, decoder->dequant_flops));
    snprintf(r->work->kernel, sizeof r->work->kernel, "%s dequant", decoder->module);
    return finish(r);
}

static t4_status rmsnorm(const request *r)
{
    return stream(r, r->m * r->k, 2 + 2 / (double)r->m, 2, 7.3);
}

static t4_status rmsnorm_backward(const request *r)
{
    return stream(r, r->m * r->k, 4 + 2 / (double)r->m, 2, 10.7);
}

static t4_status swiglu(const request *r)
{
    return stream(r, r->m * r->k, 4, 2, 37);
}

static t4_status swiglu_backward(const request *r)
{
    return stream(r, r->m * r->k, 6, 4, 42);
}

/* M tokens, and a head size of K. */
static t4_status rope_tables(const request *r)
{
    return stream(r, r->m * r->k, 8 / (double)r->k + 4 / (double)r->m, 4, 12);
}

/* N heads of q, and a quarter as many each of k and v. */
static t4_status rope(const request *r)
{
    int64_t kv_heads = t4_ceil_div(r->n, 4);
    double heads = (double)(r->n + 2 * kv_heads);
    return stream(r, r->m * r->k, 2 * heads + 4, 2 * heads, 3 * (double)(r->n + kv_heads));
}

/* Causal, for M queries on K keys in a batch of N, with the benchmark's heads of 128. */
static t4_status attention(const request *r)
{
    T4_TRY(t4_check_range("attention's m", r->m, 1, r->k, r->error));
    t4_attention_args args = {r->n, 32, r->m == r->k ? 32 : 8, 128, r->m, .keys = r->k};
    T4_TRY(t4_dtype_parse(r->format, &args.dtype, r->error));
    *r->work = t4_attention_work(&args, r->machine->profile->sms);
    t4_price_attention(r->machine->profile, &args, r->work);
    return T4_OK;
}

/* The same, with no shared keys. */
static t4_status attention_backward(const request *r)
{
    T4_TRY(t4_check_range("attention_backward's m", r->m, 1, r->k, r->error));
    t4_attention_args args = {r->n, 32, 32, 128, r->m, .keys = r->k};
    T4_TRY(t4_dtype_parse(r->format, &args.dtype, r->error));
    *r->work = t4_attention_backward_work(&args, r->machine->profile->sms);
    return finish(r);
}

static t4_status saxpy(const request *r)
{
    return stream(r, r->n, 8, 4, 2);
}

enum {
    ADAMW_FLOPS = 42,
    ADAMW_READ = 12,
    ADAMW_WRITTEN = 14
};

static t4_status adamw(const request *r)
{
    T4_TRY(stream(r, r->n * r->k, 4 + ADAMW_READ, ADAMW_WRITTEN, ADAMW_FLOPS));
    r->work->launches = 2;
    return T4_OK;
}

static t4_status gradient_norm(const request *r)
{
    int64_t count = r->n * r->k, parts = t4_min(T4_NORM_PARTS, t4_ceil_div(count, T4_TRAIN_RUN));
    double adds_a_part = 12 * T4_TRAIN_THREADS;
    T4_TRY(stream(r, count, 4, 0, 2 + adds_a_part * (double)parts / (double)count));
    r->work->launches = 2;
    return T4_OK;
}

/* The ending's bytes and FLOPs are for each output. */
static t4_status dense_product(const request *r, t4_pass pass, double read, double written,
                               double flops)
{
    t4_product product = t4_product_of(pass, (t4_linear_shape){r->m, r->n, r->k}, 0, 0);
    int64_t rows = product.a.size, columns = product.b.size;
    bool is_thin = t4_min(rows, columns) <= 64 && product.depth > 64;
    int64_t height = is_thin ? T4_THIN_SIZE : T4_WIDE_ROWS,
            width = is_thin ? T4_THIN_SIZE : T4_WIDE_COLUMNS;
    double tiles = (double)(t4_ceil_div(rows, height) * t4_ceil_div(columns, width)),
           outputs = (double)(rows * columns);
    double mma_flops =
        2 * tiles * (double)(height * width * t4_round_up(product.depth, T4_PRODUCT_STEP));
    double instructions_an_output = 15 + flops / 2;
    *r->work = (t4_work){2.0 * (double)((rows + columns) * product.depth) + read * outputs,
                         written * outputs,
                         (2.0 * (double)product.depth + flops) * outputs,
                         mma_flops,
                         outputs * instructions_an_output,
                         .fill = fill_of(tiles, r->machine->profile->sms),
                         .launches = 1};
    snprintf(r->work->kernel, sizeof r->work->kernel, "product %s", is_thin ? "thin" : "wide");
    return finish(r);
}

static t4_status linear(const request *r)
{
    return dense_product(r, (t4_pass)t4_op_format(&t4_op_linear, r->format), 0, 2, 0);
}

static t4_status backward_silu(const request *r)
{
    return dense_product(r, T4_PASS_BACKWARD_INPUT, 4, 4, 37);
}

static t4_status backward_adamw(const request *r)
{
    T4_TRY(dense_product(r, T4_PASS_BACKWARD_WEIGHT, ADAMW_READ, ADAMW_WRITTEN, ADAMW_FLOPS));
    r->work->read_bytes += 2.0 * (double)(r->m * (r->n + r->k));
    r->work->launches = 2;
    return T4_OK;
}

/* Decode reads W once. Above that, all but f16 are first cut into planes, which are read again. */
static t4_status dense_matmul(const request *r)
{
    int format = t4_op_format(&t4_op_dense_matmul, r->format);
    t4_pass pass = (t4_pass)(format / 3);
    t4_dtype dtype = (t4_dtype)(format % 3);
    double size = (double)t4_dtype_size(dtype), products = dtype == T4_F32 ? 3 : 1;
    t4_product product = t4_product_of(pass, (t4_linear_shape){r->m, r->n, r->k}, 0, 0);
    double values = (double)((product.a.size + product.b.size) * product.depth);
    t4_work *work = r->work;
    if (pass == T4_PASS_FORWARD && r->m <= T4_DENSE_DECODE_MAX_M) {
        int64_t rows = r->m == 1 && dtype != T4_F32 ? 1 : r->m <= 4 || dtype == T4_F32 ? 4 : 8;
        double weights = (double)(r->n * r->k);
        *work = (t4_work){size * values,
                          2.0 * (double)(r->m * r->n),
                          2 * weights * (double)r->m,
                          .padding = (double)t4_round_up(r->m, rows) / (double)r->m - 1,
                          .fill = 1,
                          .launches = 1};
        snprintf(work->kernel, sizeof work->kernel, "gemv %s %d", t4_dtype_name(dtype), (int)rows);
        return finish(r);
    }
    T4_TRY(dense_product(r, pass, 0, 2, 0));
    work->mma_flops *= products;
    work->lane_ops *= products;
    work->launches = products * (double)t4_ceil_div(product.depth, T4_DENSE_CHUNK);
    if (dtype != T4_F16) {
        work->read_bytes = (size + 2 * products) * values;
        work->written_bytes += size * values;
        work->lane_ops += 10 * values;
        work->launches += 2 * work->launches / products;
    }
    return finish(r);
}

/* With its gradient. A T4's L2 holds the rows of all resident blocks only if they are short. */
static t4_status cross_entropy(const request *r)
{
    const double l2_values = 2 << 20;
    bool reads_twice = (double)(t4_min(r->m, 2 * r->machine->profile->sms) * r->n) > l2_values;
    return stream(r, r->m * r->n, reads_twice ? 4 : 2, 2, 56);
}

static t4_work plain_product(const request *r, double input_size, double output_size)
{
    return (t4_work){input_size * (double)((r->m + r->n) * r->k),
                     output_size * (double)(r->m * r->n),
                     2.0 * (double)(r->m * r->n) * (double)r->k, .fill = 1, .launches = 1};
}

static t4_status sgemm(const request *r)
{
    t4_work *work = r->work;
    *work = plain_product(r, 4, 4);
    work->fill =
        fill_of((double)(t4_ceil_div(r->m, 64) * t4_ceil_div(r->n, 64)), r->machine->profile->sms);
    return finish(r);
}

static t4_status dgemm(const request *r)
{
    const t4_profile *profile = r->machine->profile;
    t4_gemm_args args = {.gemm = {'N', 'N', r->m, r->n, r->k, 1, T4_ANYWHERE, r->m, T4_ANYWHERE,
                                  r->k, 0, T4_ANYWHERE, r->m}};
    T4_TRY(t4_dgemm_scheme_parse(r->format, &args.options.scheme, r->error));
    if (args.options.scheme == T4_DGEMM_EXACT)
        return T4_BAD_INPUT(r->error, "the work of the exact scheme depends on its inputs");
    T4_TRY(t4_check_range("dgemm's largest size", t4_max(r->m, t4_max(r->n, r->k)), 1, 1 << 17,
                          r->error));
    t4_plan plan = {0};
    t4_planner to = {&(t4_target){profile->arch, .sms = profile->sms}, &(t4_workspace){0},
                     .plan = &plan};
    t4_status status = t4_call_plan(&t4_op_dgemm, &args, &to, r->error);
    t4_work *work = r->work;
    *work = (t4_work){.fill = 1, .launches = (double)plan.count};
    for (int stage = 0; stage < T4_DGEMM_STAGES; stage++) {
        t4_cost cost = t4_dgemm_stage_cost(&plan, (t4_dgemm_stage)stage);
        work->read_bytes += cost.bytes;
        work->flops += cost.flops;
        /* The stages run one after another. */
        work->busy_us +=
            1e6 * t4_dgemm_stage_seconds(cost, profile->copy_bytes, 0.9 * profile->mma_s8);
    }
    work->mma_flops = work->flops / 2;
    t4_plan_free(&plan);
    return status;
}

/* Its busy time is that at the data sheet's rate. */
static t4_status library_product(const request *r)
{
    enum {
        F16,
        F32,
        S8,
        TYPES,
        LEAST_ROWS = 32
    };
    static const char *const names[TYPES] = {"f16", "f32", "s8"};
    const t4_profile *profile = r->machine->profile;
    int type;
    T4_TRY(t4_parse_choice("type of a gemm", r->format, names, TYPES, &type, r->error));
    t4_work *work = r->work;
    *work = plain_product(r, type == F32 ? 4 : type == F16 ? 2 : 1, type == F32 ? 4 : 2);
    work->launches = CUBLAS_CALL_US / profile->launch_us;
    /* One row takes a matrix-vector kernel, and more take whole tiles. */
    double issued = r->m == 1 ? work->flops
                              : work->flops / (double)r->m * (double)t4_round_up(r->m, LEAST_ROWS);
    if (type == F32)
        work->lane_ops = issued / 2;
    else
        work->mma_flops = type == S8 ? issued / 2 : issued;
    work->busy_us =
        1e6 * (work->mma_flops / profile->dense_f16 + 2 * work->lane_ops / profile->fma_f32);
    return T4_OK;
}

/* With the kernel that the library picks for the shape. */
static t4_status gemm(const request *r)
{
    const double *c = r->machine->constants;
    T4_TRY(library_product(r));
    r->work->overlap = c[T4_OVERLAP];
    r->work->read_loss = 1 - fmin(1, c[T4_GEMM_READ]);
    r->work->busy_us /= fmin(1, c[T4_GEMM_ISSUE]);
    return T4_OK;
}

/* With the fastest kernel that a search finds. Yatimai/gemm-ladder's profiles of cuBLASLt's best
 * have the tensor cores busy for 88% of the cycles. */
static t4_status gemm_tuned(const request *r)
{
    T4_TRY(library_product(r));
    r->work->busy_us /= 0.88;
    return T4_OK;
}

/* Each row's is the function of its name. The last two are cuBLAS's, and have no row. */
static const struct formula {
    const t4_op *op;
    const char *name, *sizes;
    t4_status (*count)(const request *r);
} formulas[] = {
#define T4_OP(name, sizes) {&t4_op_##name, #name, sizes, name},
#include "lib/ops.def"
#undef T4_OP
    {NULL, "gemm", "mnk", gemm}, {NULL, "gemm_tuned", "mnk", gemm_tuned}};

static t4_status choose_format(const t4_op *op, const t4_model_call *call, const char **format,
                               t4_error *error)
{
    *format = call->format ? call->format : "f16";
    if (!op)
        return T4_OK;
    if (op->formats && op != &t4_op_sgemm) {
        *format = call->format ? call->format : op->formats[0];
        if (op == &t4_op_matmul && strcmp(*format, T4_Q4_0) == 0)
            return T4_OK;
        return t4_op_check_choice(op->name, *format, error);
    }
    const char *only = op == &t4_op_sgemm || op == &t4_op_saxpy ? "f32" : "f16";
    if (call->format && strcmp(call->format, only) != 0)
        return T4_BAD_INPUT(error, "%s is modelled in %s alone", op->name, only);
    return T4_OK;
}

t4_status t4_work_of(const t4_machine *machine, const t4_model_call *call, t4_work *work,
                     t4_error *error)
{
    const char *names[T4_COUNT(formulas)];
    for (size_t i = 0; i < T4_COUNT(formulas); i++)
        names[i] = formulas[i].name;
    int index;
    T4_TRY(t4_parse_choice("operation", call->op, names, T4_COUNT(names), &index, error));
    request r = {machine, formulas[index].name, NULL, call->m, call->n, call->k, work, error};
    T4_TRY(choose_format(formulas[index].op, call, &r.format, error));
    int64_t most = formulas[index].op == &t4_op_saxpy ? INT64_C(1) << 40 : T4_MODEL_MAX_SIZE;
    for (const char *size = formulas[index].sizes; *size; size++)
        T4_TRY(t4_check_range((char[]){*size, 0},
                              *size == 'm'   ? r.m
                              : *size == 'n' ? r.n
                                             : r.k,
                              1, most, error));
    return formulas[index].count(&r);
}
