/* The memory of inference and of fine-tuning, item by item. All sums are in doubles. */
#include <string.h>

#include "base/environment.h"
#include "lib/check.h"
#include "lib/weights.h"
#include "predict/model.h"
#include "ref/formats.h"

#define CONTEXT_BYTES (300 * 1048576.0) /* with cuBLAS and PyTorch's kernels loaded */
#define PREFILL_CHUNK 2048.0
/* As in python/t4twin: the logits that training holds at once, and a decode step's spare tokens. */
#define LOGITS_CHUNK 0x1p26
#define CACHE_ROOM 1024.0
#define LEAST_CACHE_ROOM 128.0
/* The most keys that a step keeps before a window, and the outputs of experts that it holds. */
#define WINDOW_LEAD 511.0
#define EXPERTS_CHUNK 0x1p26
/* PyTorch rounds a large allocation up to 2 MiB, and so wastes half of that. */
#define TENSOR_SLACK 1048576.0

/* One card's part of a run. Widths are after any split between cards. */
typedef struct share {
    const t4_llm *llm;
    const t4_vram_options *options;
    double layers, tokens, sequences;
    double hidden, q, kv, ffn, heads;
    double matrix_weights, adapter_weights, largest_matrix; /* of one layer */
    double other_weights, table_weights;                    /* of one layer; of one table */
    double matrix_bytes, table_bytes, float_bytes; /* of one layer; of one weight; of one float */
    double dense_weights, tensors;                 /* of one layer */
    bool is_quantised;
    bool has_embedding, has_head;
} share;

static bool is_bitsandbytes(const t4_vram_options *options)
{
    return options->stack == T4_STACK_UNSLOTH || options->stack == T4_STACK_UPCAST ||
           strstr(options->weights, "-nested");
}

/* What a layer keeps for its backward pass, in bytes a token. */
static double saved_by_layer(const share *s)
{
    double mlp = s->ffn * (double)s->llm->active_experts;
    if (s->options->stack == T4_STACK_UNSLOTH)
        return 2 * (4 * s->hidden + 4 * s->q + 2 * mlp);
    double norms = 2 * 4 * s->hidden, elements = 4 * s->q + (s->llm->gated ? 3 : 1) * mlp;
    /* Our kernels keep only their inputs, as they are, and attention's output. */
    if (s->options->stack == T4_STACK_T4TWIN) {
        norms = 2 * 2 * s->hidden;
        elements = 2 * s->q + 2 * s->kv + 2 * mlp;
    }
    /* Each trained projection keeps its input. */
    elements += s->options->task == T4_TASK_LORA && s->options->only_q_and_v
                    ? 2 * s->hidden
                    : 5 * s->hidden + s->q + mlp;
    if (s->options->stack == T4_STACK_UPCAST)
        return norms + 4 * (elements + s->heads * (double)s->options->context);
    return norms + 2 * elements;
}

static void count_training(const share *s, double embedding_weights, double *items)
{
    const t4_vram_options *options = s->options;
    bool is_full = options->task == T4_TASK_FULL,
         is_fused = options->optimiser == T4_OPTIMISER_FUSED,
         is_lean = options->stack == T4_STACK_UNSLOTH, is_ours = options->stack == T4_STACK_T4TWIN;
    double trained = is_full ? s->layers * s->matrix_weights + embedding_weights
                             : s->layers * s->adapter_weights;
    items[T4_VRAM_ADAPTERS] = is_full ? 0 : trained * (is_fused ? 6 : 4);
    items[T4_VRAM_GRADIENTS] = is_fused ? 0 : 4 * trained;
    items[T4_VRAM_OPTIMISER] =
        trained * ((options->optimiser == T4_OPTIMISER_ADAMW_8BIT ? 2 : 8) + (is_full ? 4 : 0));
    double checkpoint = is_lean ? 0 : (options->stack == T4_STACK_UPCAST ? 4 : 2) * s->hidden;
    /* f16 logits and their gradient; or f32 log-probabilities and two f32 gradients. */
    items[T4_VRAM_LOGITS] = s->has_head * s->tokens * (double)s->llm->vocab * (is_lean ? 4 : 12);
    if (is_ours)
        items[T4_VRAM_LOGITS] =
            s->has_head * 4 * fmin(s->tokens * (double)s->llm->vocab, LOGITS_CHUNK);
    /* The layer whose backward pass is running. Unless logits are kept, it takes their place. */
    double mlp_gradients = 2 * (2 * s->hidden + 3 * s->ffn * (double)s->llm->active_experts);
    double running =
        s->tokens * (mlp_gradients + (options->no_checkpointing ? 0 : saved_by_layer(s)));
    items[T4_VRAM_ACTIVATIONS] =
        s->tokens * s->layers * (options->no_checkpointing ? saved_by_layer(s) : checkpoint) +
        fmax(0, running - (is_lean ? 0 : items[T4_VRAM_LOGITS]));
    if (options->stack != T4_STACK_UPCAST)
        items[T4_VRAM_ACTIVATIONS] *= s->float_bytes / 2;
    /* bitsandbytes dequantises a matrix to multiply by it; our kernels do not. */
    items[T4_VRAM_WORKSPACE] =
        s->is_quantised && is_bitsandbytes(options) ? 2 * 2 * s->largest_matrix : 0;
}

/* The tokens that the average layer's cache holds. */
static double cached_tokens(const share *s, double chunk)
{
    bool is_ours = s->options->stack == T4_STACK_T4TWIN;
    double room = is_ours ? fmax(CACHE_ROOM, LEAST_CACHE_ROOM * s->sequences) : 0;
    double windows = s->sequences * (double)s->llm->window;
    double kept = fmin(s->tokens, windows + (is_ours ? s->sequences * WINDOW_LEAD : chunk));
    double sliding = (double)s->llm->sliding_layers / (double)s->llm->layers;
    return sliding * kept + (1 - sliding) * s->tokens + room;
}

/* Our experts take a prompt in runs. A run's choices hold their rows of x, brought together, their
 * products, and the activations between the two. */
static double count_experts(const share *s, double *staged)
{
    double choices = s->tokens * (double)s->llm->active_experts;
    double run = fmin(choices, EXPERTS_CHUNK / fmax(2 * s->ffn, s->hidden));
    *staged = run * fmax(s->hidden, s->ffn);
    return run * (s->ffn + fmax(2 * s->ffn, s->hidden));
}

static void count_inference(const share *s, double *items)
{
    /* A plain generate takes the whole prompt at once. */
    bool is_ours = s->options->stack == T4_STACK_T4TWIN;
    double chunk = is_ours ? s->tokens : fmin(s->tokens, fmax(PREFILL_CHUNK, s->sequences));
    double mlp = 3 * chunk * s->ffn * (double)s->llm->active_experts,
           staged = s->is_quantised ? chunk * fmax(s->hidden, s->ffn) : 0;
    if (is_ours && s->is_quantised && s->llm->experts > 1)
        mlp = count_experts(s, &staged);
    /* Attention holds q before and after its rotation, its output, and k and v twice. It has let
     * go of them when the MLP begins. */
    double attention = chunk * (3 * s->q + 4 * s->kv);
    items[T4_VRAM_KV_CACHE] = s->float_bytes * 2 * s->kv * s->layers * cached_tokens(s, chunk);
    items[T4_VRAM_ACTIVATIONS] = s->float_bytes * (4 * chunk * s->hidden + fmax(attention, mlp));
    items[T4_VRAM_LOGITS] = s->has_head * 6 * s->sequences * (double)s->llm->vocab;
    items[T4_VRAM_WORKSPACE] = (s->float_bytes == 4 ? 6 : 2) * staged;
}

static t4_vram_budget count_card(const double *constants, const share *s)
{
    t4_vram_budget budget = {0};
    double *items = budget.items;
    bool is_training = s->options->task != T4_TASK_INFERENCE;
    int tables = s->llm->tied ? s->has_embedding || s->has_head : s->has_embedding + s->has_head;
    double embedding_weights = tables * s->table_weights;
    items[T4_VRAM_WEIGHTS] = s->layers * (s->matrix_bytes + s->float_bytes * s->other_weights);
    items[T4_VRAM_EMBEDDINGS] =
        embedding_weights *
        (is_training && s->options->stack == T4_STACK_UPCAST ? 4 : s->table_bytes);
    if (is_training)
        count_training(s, embedding_weights, items);
    else
        count_inference(s, items);
    items[T4_VRAM_ALLOCATOR] =
        constants[T4_SLACK] *
        (items[T4_VRAM_ACTIVATIONS] + items[T4_VRAM_LOGITS] + items[T4_VRAM_WORKSPACE]);
    items[T4_VRAM_ALLOCATOR] +=
        s->options->stack == T4_STACK_T4TWIN && !is_training
            ? s->layers * fmin(TENSOR_SLACK * s->tensors, s->matrix_bytes)
            : constants[T4_LOAD_SLACK] * (items[T4_VRAM_WEIGHTS] + items[T4_VRAM_EMBEDDINGS]);
    budget.dense_share = s->is_quantised ? s->dense_weights / s->matrix_weights : 0;
    items[T4_VRAM_CONTEXT] = CONTEXT_BYTES;
    for (int i = 0; i < T4_VRAM_ITEMS; i++)
        budget.total += items[i];
    return budget;
}

static t4_vram_options with_defaults(const t4_llm *llm, t4_vram_options options)
{
    options.weights = t4_llm_format(llm, options.weights);
    options.batch += !options.batch;
    options.context = options.context ? options.context : 2048;
    options.rank = options.rank ? options.rank : 16;
    options.tensor_parallel += !options.tensor_parallel;
    options.pipeline_parallel += !options.pipeline_parallel;
    return options;
}

static t4_status check_options(const t4_llm *llm, const t4_vram_options *options, t4_error *error)
{
    T4_TRY(t4_llm_check(llm, error));
    T4_TRY(t4_check_range("the task", options->task, 0, T4_TASK_FULL, error));
    T4_TRY(t4_check_range("the stack", options->stack, 0, T4_STACK_T4TWIN, error));
    if (options->stack == T4_STACK_T4TWIN && llm->is_foreign)
        return T4_BAD_INPUT(
            error, "t4twin runs only the quantised layers of %s; its stack is transformers",
            llm->name);
    T4_TRY(t4_check_range("the optimiser", options->optimiser, 0, T4_OPTIMISER_FUSED, error));
    T4_TRY(t4_check_range("the batch", options->batch, 1, T4_MODEL_MAX_SIZE, error));
    T4_TRY(t4_check_range("the context", options->context, 1, T4_MODEL_MAX_SIZE, error));
    T4_TRY(t4_check_range("the rank", options->rank, 1, T4_MODEL_MAX_SIZE, error));
    T4_TRY(t4_check_range("the number of pipeline stages", options->pipeline_parallel, 1,
                          llm->layers, error));
    T4_TRY(t4_check_range("the number of tensor-parallel cards", options->tensor_parallel, 1,
                          llm->heads, error));
    if (llm->heads % options->tensor_parallel)
        return T4_BAD_INPUT(error, "%d heads cannot be shared evenly among %d cards",
                            (int)llm->heads, (int)options->tensor_parallel);
    if (options->task == T4_TASK_FULL && strcmp(options->weights, "f16") != 0)
        return T4_BAD_INPUT(error, "full fine-tuning needs f16 weights, not %s", options->weights);
    return T4_OK;
}

/* The loader refuses a block format whose blocks do not fill the rows. */
static t4_status check_rows(const t4_llm *llm, const char *name, t4_error *error)
{
    t4_projection matrices[T4_PROJECTIONS];
    t4_weights shape = {0};
    if (t4_format_parse(name, &shape.format, NULL) != T4_OK)
        return T4_OK;
    shape.group_size = t4_formats[shape.format].usual_group;
    for (int i = t4_llm_projections(llm, matrices); i-- > 0;) {
        shape.n = matrices[i].n;
        shape.k = matrices[i].k;
        T4_TRY(t4_weights_check_shape(&shape, error));
    }
    return T4_OK;
}

/* One layer's matrices, on one card. Tensors that were counted are shared out evenly. */
static t4_status count_matrices(const t4_llm *part, const char *chosen, share *s, t4_error *error)
{
    const t4_llm *llm = s->llm;
    const t4_vram_options *options = s->options;
    bool is_own = t4_llm_is_own(llm, chosen);
    const char *kernel_format;
    double bytes;
    T4_TRY(t4_weights_parse(options->weights, &kernel_format, &bytes, error));
    if (!is_own)
        T4_TRY(check_rows(llm, kernel_format, error));
    bytes = is_own && llm->weight_bytes > 0 ? llm->weight_bytes : bytes;
    bool is_packed = s->is_quantised && !strstr(options->weights, "-nested"),
         dense_attention = !t4_weights_are_quantised(t4_llm_attention_format(llm, chosen)),
         dense_experts = llm->experts > 1 && !is_own && is_bitsandbytes(options);
    t4_projection matrices[T4_PROJECTIONS];
    double packed = 0;
    for (int i = t4_llm_projections(part, matrices); i-- > 0;) {
        t4_projection matrix = matrices[i];
        double copies = matrix.is_expert ? (double)llm->experts : 1,
               weights = (double)(matrix.n * matrix.k);
        s->matrix_weights += copies * weights;
        s->tensors++;
        s->largest_matrix = fmax(s->largest_matrix, weights);
        if (matrix.is_expert ? dense_experts : dense_attention)
            s->dense_weights += copies * weights;
        else
            packed += copies * (is_packed ? t4_padded_weights(matrix.n, matrix.k) : weights);
        if (matrix.is_q_or_v || !options->only_q_and_v)
            s->adapter_weights += copies * (double)(options->rank * (matrix.n + matrix.k));
    }
    double padding = packed / fmax(1, s->matrix_weights - s->dense_weights),
           dense = s->dense_weights / s->matrix_weights, all = t4_llm_weights_of(llm).matrices;
    bool is_counted = is_own && llm->counted.matrices > 0;
    dense = is_counted ? llm->in_floats.matrices / all : fmax(dense, llm->unquantisable / all);
    s->matrix_weights *= all / t4_llm_weights_by_sizes(llm).matrices;
    s->dense_weights = dense * s->matrix_weights;
    s->matrix_bytes = is_counted ? s->matrix_weights * bytes
                                 : (s->matrix_weights - s->dense_weights) * padding * bytes +
                                       s->dense_weights * s->float_bytes;
    return T4_OK;
}

t4_status t4_count_vram(const double *constants, const t4_llm *model, const t4_vram_options *given,
                        t4_vram_budget *budget, t4_error *error)
{
    /* Full fine-tuning keeps its f32 weights with the optimiser. */
    t4_llm cast = *model, *llm = &cast;
    if (given->weights ? !t4_weights_are_quantised(given->weights) : given->task == T4_TASK_FULL)
        t4_llm_cast(llm, given->weights && strcmp(given->weights, "f32") == 0 ? T4_F32 : T4_F16);
    t4_vram_options options = with_defaults(llm, *given);
    T4_TRY(check_options(llm, &options, error));
    t4_llm part = *llm;
    part.heads /= options.tensor_parallel;
    part.kv_heads = t4_ceil_div(llm->kv_heads, options.tensor_parallel);
    part.ffn = t4_ceil_div(llm->ffn, options.tensor_parallel);
    share s = {llm,
               &options,
               0,
               (double)(options.batch * options.context),
               (double)options.batch,
               (double)part.hidden,
               (double)(part.heads * part.head_dim),
               (double)(part.kv_heads * part.head_dim),
               (double)part.ffn,
               .heads = (double)part.heads,
               .float_bytes = llm->float_bytes == 4 ? 4 : 2,
               .is_quantised = t4_weights_are_quantised(options.weights)};
    T4_TRY(count_matrices(&part, given->weights, &s, error));
    bool has_own_tables = t4_llm_is_own(llm, given->weights) && llm->table_bytes > 0;
    s.table_bytes = has_own_tables ? llm->table_bytes : s.float_bytes;
    t4_llm_weights all = t4_llm_weights_of(llm);
    s.other_weights = all.others / (double)llm->layers;
    s.table_weights = all.tables / (llm->tied ? 1 : 2);
    /* The first stage is the fullest, or else the last; spare layers go to the first ones. */
    int64_t stages = options.pipeline_parallel, last_layers = llm->layers / stages;
    s.layers = (double)t4_ceil_div(llm->layers, stages);
    s.has_embedding = true;
    s.has_head = stages == 1;
    t4_vram_budget first = count_card(constants, &s);
    s.layers = (double)last_layers;
    s.has_embedding = stages == 1;
    s.has_head = true;
    t4_vram_budget last = count_card(constants, &s);
    *budget = last.total > first.total ? last : first;
    return T4_OK;
}

/* `size` is one of the options' own. */
static int64_t largest_that_fits(const t4_llm *llm, t4_vram_options *options, int64_t *size,
                                 double memory_bytes)
{
    int64_t given = *size, fits = 0;
    for (int64_t step = T4_MODEL_MAX_SIZE; step; step /= 2) {
        t4_vram_budget budget;
        *size = fits + step;
        if (t4_count_vram(t4_model_constants, llm, options, &budget, NULL) == T4_OK &&
            budget.total <= memory_bytes)
            fits += step;
    }
    *size = given;
    return fits;
}

t4_status t4_model_vram(const t4_llm *llm, const t4_vram_options *options, double memory_bytes,
                        t4_vram_budget *budget, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    t4_vram_options trial = *options;
    T4_TRY(t4_count_vram(t4_model_constants, llm, options, budget, error));
    budget->largest_batch = largest_that_fits(llm, &trial, &trial.batch, memory_bytes);
    budget->largest_context = largest_that_fits(llm, &trial, &trial.context, memory_bytes);
    return T4_OK;
}
