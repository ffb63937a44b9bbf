/* A layer is the tensors that share a name before a known suffix. One reader serves each layout. */
#ifndef T4_IO_CHECKPOINT_LAYER_H
#define T4_IO_CHECKPOINT_LAYER_H

#include "io/checkpoint/settings.h"
#include "io/checkpoint/tensor.h"
#include "io/checkpoint/unpacked.h"

/*    part                 suffix */
#define T4_PARTS(X)                                                                                \
    X(T4_WEIGHT, "weight")                                                                         \
    X(T4_BIAS, "bias")                                                                             \
    X(T4_QWEIGHT, "qweight")                                                                       \
    X(T4_QZEROS, "qzeros")                                                                         \
    X(T4_SCALES, "scales")                                                                         \
    X(T4_G_IDX, "g_idx")                                                                           \
    X(T4_PACKED, "weight_packed")                                                                  \
    X(T4_SHAPE, "weight_shape")                                                                    \
    X(T4_SCALE, "weight_scale")                                                                    \
    X(T4_SCALE_INV, "weight_scale_inv")                                                            \
    X(T4_ZERO_POINT, "weight_zero_point")                                                          \
    X(T4_WEIGHT_G_IDX, "weight_g_idx")                                                             \
    X(T4_GLOBAL_SCALE, "weight_global_scale")                                                      \
    X(T4_SCALE_2, "weight_scale_2")                                                                \
    X(T4_GGUF_SCALE, "scale")                                                                      \
    X(T4_BLOCKS, "blocks")                                                                         \
    X(T4_INPUT_SCALE, "input_scale")                                                               \
    X(T4_INPUT_ZERO_POINT, "input_zero_point")                                                     \
    X(T4_INT8_SCALE, "SCB")                                                                        \
    X(T4_ABSMAX, "weight.absmax")                                                                  \
    X(T4_QUANT_MAP, "weight.quant_map")                                                            \
    X(T4_NESTED_ABSMAX, "weight.nested_absmax")                                                    \
    X(T4_NESTED_MAP, "weight.nested_quant_map")                                                    \
    X(T4_STATE_NF4, "weight.quant_state.bitsandbytes__nf4")                                        \
    X(T4_STATE_FP4, "weight.quant_state.bitsandbytes__fp4")                                        \
    X(T4_LAYOUT, "t4twin_layout")                                                                  \
    X(T4_SCALE_OFFSET, "scale_offset")                                                             \
    X(T4_ZEROS, "zeros")                                                                           \
    X(T4_GROUP_INDEX, "group_index")                                                               \
    X(T4_SCALE_CODES, "scale_codes")                                                               \
    X(T4_SCALE_MAP, "scale_map")                                                                   \
    X(T4_MINS, "mins")                                                                             \
    X(T4_MIN_CODES, "min_codes")

typedef enum t4_part {
#define T4_PART_NAME(part, suffix) part,
    T4_PARTS(T4_PART_NAME)
#undef T4_PART_NAME
    T4_UNSUFFIXED, /* a tensor whose whole name is the layer's */
    T4_PART_COUNT
} t4_part;

#define T4_PART(part) (UINT64_C(1) << (part))
#define T4_GPTQ_PARTS                                                                              \
    (T4_PART(T4_QWEIGHT) | T4_PART(T4_QZEROS) | T4_PART(T4_SCALES) | T4_PART(T4_G_IDX))

typedef struct t4_stored_layer {
    char *name;
    const t4_tensor *parts[T4_PART_COUNT]; /* NULL where absent */
    const t4_tensor *stranger; /* one more under its name, which is not known to be harmless */
    const char *absent;        /* one more, in a shard that is not open */
} t4_stored_layer;

const char *t4_part_suffix(t4_part part);

/* The codes, or the weight, or else any of its tensors. */
const t4_tensor *t4_main_tensor(const t4_stored_layer *layer);

/* Finds a layer by name; the error for a missing one suggests the nearest names. `expert` is the
 * number after the layer's name, or -1. */
t4_status t4_stored_layer_find(const t4_checkpoint *checkpoint, const char *name,
                               const t4_stored_layer **layer, int64_t *expert, t4_error *error);

/* One attempt to read a layer under one of the config's schemes. */
typedef struct t4_reading {
    const t4_stored_layer *layer;
    const t4_tensor *codes;
    const t4_settings *settings;
    const t4_scheme *scheme;
    t4_layer_info info;
    int64_t group_rows; /* outputs that share a scale */
    bool spare_bits;    /* 3-bit codes lie ten to a word */
    float nested_offset;
    t4_error *error;
} t4_reading;

/* `describe` checks every type and shape, and fills in `info`; so `unpack` cannot fail. */
typedef struct t4_reader {
    const char *storage;
    unsigned methods; /* bit m is set if a config with t4_method m may hold such a layer */
    uint64_t parts;   /* those that it reads; any other is refused, unless it is harmless */
    t4_status (*describe)(t4_reading *reading);
    void (*unpack)(const t4_reading *reading, t4_unpacked *out);
} t4_reader;

extern const t4_reader t4_gptq_reader, t4_awq_reader, t4_packed_reader, t4_fp8_reader,
    t4_int8_reader, t4_bnb_reader, t4_gguf_reader, t4_saved_reader, t4_packed_e2m1_reader,
    t4_modelopt_reader, t4_gpt_oss_reader;

/* What the readers share. */

/* Gives a part, or says that it is missing. */
t4_status t4_reading_need(const t4_reading *reading, t4_part part, const t4_tensor **tensor);

/* Sets N and K, if they are in range. */
t4_status t4_reading_set_size(t4_reading *reading, int64_t n, int64_t k);

/* Refuses widths other than 3, 4 and 8. */
t4_status t4_reading_check_bits(const t4_reading *reading, int64_t bits);

/* Sets group_size and act_order for `groups` groups, checking the part that holds a g_idx. */
t4_status t4_reading_groups(t4_reading *reading, const t4_tensor *scales, int64_t groups,
                            t4_part index_part);
void t4_unpack_group_index(const t4_tensor *index, t4_unpacked *out);

/* Scales [ceil(N / group_rows), G], or one, or a vector of N. Sets group_rows, and the groups. */
t4_status t4_reading_scale_grid(t4_reading *reading, const t4_tensor *scales);
void t4_unpack_scale_grid(const t4_reading *reading, const t4_tensor *scales, t4_unpacked *out);

/* Scales [G, N]. */
void t4_unpack_transposed_scales(const t4_tensor *scales, t4_unpacked *out);

/* NVFP4's scale for a whole tensor, or for each expert. NULL stands for 1. */
t4_status t4_check_tensor_scale(const t4_reading *reading, const t4_tensor *scale);
void t4_unpack_tensor_scales(const t4_tensor *multiplier, const t4_tensor *divisor,
                             t4_unpacked *out);

/* Refuses NaN among the E4M3 or E8M0 codes of a weight_scale. */
t4_status t4_check_scale_codes(const t4_reading *reading);

/* For a producer whose E2M1 has +0 in the place of -0. */
void t4_unsign_zeros(uint8_t *codes, int64_t count);

#endif
