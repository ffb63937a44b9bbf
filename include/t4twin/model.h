/* Analytic models of memory, time and occupancy. Every figure that they give is modelled, not
 * measured. docs/models.md has the formulas, the constants and their errors. */
#ifndef T4TWIN_MODEL_H
#define T4TWIN_MODEL_H

#include "t4twin/types.h"

enum {
    T4_MODEL_NAME = 128,
    T4_MODEL_TEXT = 256
};

/* A GPU. Rates are for a second at the boost clock, and a multiply-add is two operations. */
typedef struct t4_profile {
    char name[T4_MODEL_NAME];
    t4_arch arch;
    int sms;
    double boost_mhz;
    double memory_bytes; /* that programs can have; 0 if unknown */
    double read_bytes, copy_bytes;
    double dense_f16;       /* the tensor cores' peak */
    double mma_f16, mma_s8; /* the same through sm_75's instructions */
    double fma_f32;
    double launch_us;                         /* in a CUDA graph */
    double cap_watts;                         /* 0 where power is not modelled */
    int sm_warps, sm_blocks, sm_shared_bytes; /* 0 if unknown */
} t4_profile;

/* "t4", "l4", "a100", "h100" or "h200"; or else a file that `t4 probe` wrote. */
T4_API t4_status t4_profile_load(const char *name, t4_profile *profile, t4_error *error);

/* Numbers of parameters. */
typedef struct t4_llm_weights {
    double matrices; /* of the layers: what a quantiser rounds */
    double tables;   /* the embeddings and the output head */
    double others;   /* norms, routers and biases */
} t4_llm_weights;

/* A decoder-only transformer. Sizes go up to 2^24. */
typedef struct t4_llm {
    char name[T4_MODEL_NAME];
    int64_t layers, hidden, heads, kv_heads, head_dim, ffn, vocab;
    int64_t experts, active_experts; /* 1 and 1 for a dense model */
    bool tied;                       /* the output head is the embedding */
    bool gated;                      /* the MLP has three matrices, not two */
    bool is_text_part;               /* of a larger model, whose other parts are not counted */
    bool is_irregular;               /* the sizes do not describe its layers, so it has no time */
    bool is_foreign;                 /* the t4twin package runs only its quantised layers */
    int64_t positions;               /* learned position embeddings, if it has them */
    /* How its checkpoint holds it. Empty and zeros are f16. */
    char format[16];                  /* as t4_vram_options.weights; of most weights, if mixed */
    double weight_bytes, table_bytes; /* for each weight of the matrices, and of the tables */
    t4_llm_weights counted;           /* from the tensors' headers; zeros if the sizes tell */
    t4_llm_weights in_floats;         /* of those */
    char attention_format[16];        /* if it is not `format` */
    char head_format[16];             /* if the head is quantised */
    int float_bytes;                  /* 4 if it loads in f32; else 0 or 2 */
    double unquantisable;             /* of its matrices' weights, those that no loader may round */
    int64_t window, sliding_layers;   /* so many layers see only the last `window` tokens */
} t4_llm;

/* A preset's name, a GGUF file, a Hugging Face config.json, or its folder. A folder's tensors are
 * counted if the model is quantised, has other parts, or is of an unknown architecture. */
T4_API t4_status t4_llm_load(const char *name, t4_llm *llm, t4_error *error);
T4_API double t4_llm_parameters(const t4_llm *llm);

/* As if it were loaded with this type for all that is not quantised. */
T4_API void t4_llm_cast(t4_llm *llm, t4_dtype dtype);

/* The format that is modelled: `chosen`, or if that is NULL the model's own. */
T4_API const char *t4_llm_format(const t4_llm *llm, const char *chosen);

/* ---- Memory ---- */

typedef enum t4_vram_task {
    T4_TASK_INFERENCE,
    T4_TASK_LORA,
    T4_TASK_FULL
} t4_vram_task;

/* Whose training loop it is. */
typedef enum t4_vram_stack {
    T4_STACK_TRANSFORMERS, /* with PEFT, f16 activations and SDPA */
    T4_STACK_UPCAST,       /* the same with f32 embeddings and activations, and eager attention */
    T4_STACK_UNSLOTH,      /* fused kernels, and checkpoints in host memory */
    T4_STACK_T4TWIN,       /* the first, with a whole model on our kernels and the loss in chunks */
} t4_vram_stack;

typedef enum t4_vram_optimiser {
    T4_OPTIMISER_ADAMW,
    T4_OPTIMISER_ADAMW_8BIT,
    T4_OPTIMISER_FUSED
} t4_vram_optimiser;

/* Zeros are the defaults. */
typedef struct t4_vram_options {
    t4_vram_task task;
    /* A weight format's name, "f16", "f32", or "nf4-nested" or "fp4-nested" as bitsandbytes holds
     * them. The default is the model's own. */
    const char *weights;
    int64_t batch, context; /* 1 sequence of 2048 tokens */
    int64_t rank;           /* 16 */
    bool only_q_and_v;      /* have adapters, and not every projection */
    bool no_checkpointing;
    t4_vram_stack stack;
    t4_vram_optimiser optimiser;
    int64_t tensor_parallel, pipeline_parallel; /* cards */
} t4_vram_options;

typedef enum t4_vram_item {
    T4_VRAM_WEIGHTS,
    T4_VRAM_EMBEDDINGS,
    T4_VRAM_ADAPTERS,
    T4_VRAM_GRADIENTS,
    T4_VRAM_OPTIMISER,
    T4_VRAM_KV_CACHE,
    T4_VRAM_ACTIVATIONS,
    T4_VRAM_LOGITS,
    T4_VRAM_WORKSPACE,
    T4_VRAM_ALLOCATOR, /* those before this are tensors */
    T4_VRAM_CONTEXT,
    T4_VRAM_ITEMS
} t4_vram_item;

/* Bytes on the fullest card. */
typedef struct t4_vram_budget {
    double items[T4_VRAM_ITEMS];
    double total;
    /* With the other as it was given: 0 if nothing fits, and at most 2^24. */
    int64_t largest_batch, largest_context;
    double dense_share; /* of a quantised model's matrices, the weights that stay floats */
} t4_vram_budget;

T4_API t4_status t4_model_vram(const t4_llm *llm, const t4_vram_options *options,
                               double memory_bytes, t4_vram_budget *budget, t4_error *error);

/* ---- Time ---- */

typedef enum t4_limit {
    T4_LIMIT_BANDWIDTH,
    T4_LIMIT_ISSUE,
    T4_LIMIT_WAVES,
    T4_LIMIT_LAUNCH,
    T4_LIMIT_POWER,
    T4_LIMITS
} t4_limit;

/* Of a call that is repeated without pause. */
typedef struct t4_estimate {
    double us;
    t4_limit limit;
    double sm_mhz;
    double watts; /* 0 where power is not modelled */
    double bytes, flops;
} t4_estimate;

/* `op`, `format` and the sizes are as `t4 bench` reports them, and a NULL format is the first.
 * "gemm" is cuBLAS's dense product, in "f16", "f32" or "s8", and "gemm_tuned" is that with the
 * fastest kernel that a search finds. */
typedef struct t4_model_call {
    const char *op, *format;
    int64_t m, n, k;
} t4_model_call;

T4_API t4_status t4_model_time(const t4_profile *profile, const t4_model_call *call,
                               t4_estimate *estimate, t4_error *error);

/* One step of `batch` sequences: a token each after `context` tokens, or with `prefill` all of
 * those. "f16" weights go through cuBLAS. Other formats go through our kernels, as does the rest
 * of a model that is not foreign. NULL is the model's own. */
typedef struct t4_llm_step {
    const char *weights;
    int64_t batch, context;
    bool prefill;
    bool int8_activations; /* in the projections of our kernels; refused for those that have none */
} t4_llm_step;

T4_API t4_status t4_model_step(const t4_profile *profile, const t4_llm *llm,
                               const t4_llm_step *step, t4_estimate *estimate, t4_error *error);

/* ---- Occupancy ---- */

typedef enum t4_resource {
    T4_RESOURCE_WARPS,
    T4_RESOURCE_REGISTERS,
    T4_RESOURCE_SHARED,
    T4_RESOURCE_BLOCKS,
    T4_RESOURCES
} t4_resource;

typedef struct t4_occupancy {
    int blocks, warps;           /* on an SM; 0 if the kernel cannot be launched */
    int blocks_by[T4_RESOURCES]; /* what each would allow alone; INT_MAX if it is not used */
} t4_occupancy;

/* Above 48 KiB of shared memory, the kernel is taken to have opted in. */
T4_API t4_status t4_model_occupancy(const t4_profile *profile, int threads, int registers,
                                    int shared_bytes, t4_occupancy *occupancy, t4_error *error);

/* ---- Measurements beside predictions ---- */

/* The groups of rows whose median error has a bound. */
typedef enum t4_row_class {
    T4_ROWS_CUBLAS,
    T4_ROWS_DECODE,
    T4_ROWS_PEAK,
    T4_ROWS_OURS,
    T4_ROWS_FITS,
    T4_ROWS_OTHER,
    T4_ROW_CLASSES
} t4_row_class;

/* Figures are in the row's unit, and NaN where there is none. The text is the file's own. */
typedef struct t4_model_row {
    char *id;
    char unit[T4_MODEL_NAME];
    char reason[T4_MODEL_TEXT]; /* why there is no prediction */
    t4_row_class class_of;
    double measured, predicted;
    double low, high;    /* where the row gives only a cap on the sequence length */
    double held_out;     /* predicted by constants fitted without the row's source */
    double bytes, flops; /* of a benchmark's row */
} t4_model_row;

enum {
    T4_MODEL_CONSTANTS = 14
};

typedef struct t4_model_constant {
    const char *name;
    double shipped, fitted; /* fitted to this table; NaN if no row bears on it */
} t4_model_constant;

typedef struct t4_model_table {
    t4_model_row *rows;
    size_t count;
    t4_profile profile;
    t4_model_constant constants[T4_MODEL_CONSTANTS];
} t4_model_table;

/* Predicts each row of a CSV file; NULL reads the published T4 figures that are built in, and a
 * NULL profile is a T4. `compare` also reads the measured values, and fits the constants to them.
 * Free the table whatever the outcome. */
T4_API t4_status t4_model_read_csv(const char *path, const t4_profile *profile, bool compare,
                                   t4_model_table *table, t4_error *error);

/* The same for the `auto` rows of a `t4 bench --jsonl` file. A NULL profile is the data sheet of
 * the card that the file names. */
T4_API t4_status t4_model_read_bench(const char *path, const t4_profile *profile,
                                     t4_model_table *table, t4_error *error);

T4_API void t4_model_table_free(t4_model_table *table);

#endif
