/* Walks a matrix in the pieces that share a scale, and rounds each. */
#include "io/quantize/quantize.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "io/checkpoint/tensor.h"
#include "io/npy.h"
#include "lib/weights.h"
#include "ref/isa/float.h"

#define E4M3_MAX 448.0f
#define E2M1_MAX 6.0f
#define LEAST_MULTIPLIER 0x1p-80f /* of NVFP4: a row of zeros needs one that loses no bits */

enum {
    FLAT_PIECE = 4096 /* the largest NF4 block, so every block lies within one piece */
};

t4_status t4_quantize_resolve(const t4_quantize_options *options, t4_quantize_options *resolved,
                              t4_error *error)
{
    if (!options || t4_format_bits(options->format) == 0)
        return T4_BAD_INPUT(error, "the quantiser needs options with a known format");
    const t4_meaning *format = &t4_formats[options->format];
    int64_t size = options->group_size ? options->group_size : format->usual_group;
    if (format->max_group)
        T4_TRY(t4_check_group_size(options->format, size, error));
    if (size < -1 || size > T4_MAX_DIMENSION)
        return T4_BAD_INPUT(error,
                            "the group size of %s must be -1, or from 1 to 2^24, not %" PRId64,
                            t4_format_name(options->format), size);
    if (options->nested && !format->flat)
        return T4_BAD_INPUT(error, "only nf4 and fp4 have nested statistics, not %s",
                            t4_format_name(options->format));
    *resolved = *options;
    resolved->group_size = size;
    return T4_OK;
}

typedef struct job {
    const t4_array *w;
    t4_unpacked *out;
    int64_t piece; /* consecutive weights that are widened and rounded together */
    t4_codebook book;
    float *absmax;
} job;

static void round_fp8(const float *values, int64_t first, int64_t count, t4_unpacked *out)
{
    int64_t k = out->weights.k, size = out->weights.group_size, rows = count / k;
    for (int64_t g = 0; g < out->groups; g++) {
        int64_t left = g * size, width = t4_min(size, k - left);
        float largest = 0;
        for (int64_t row = 0; row < rows; row++)
            largest = fmaxf(largest, t4_largest_magnitude(values + row * k + left, width));
        float scale = largest ? fmaxf(largest / E4M3_MAX, FLT_MIN) : 1;
        for (int64_t row = 0; row < rows; row++) {
            out->scales[(first / k + row) * out->groups + g] = scale;
            for (int64_t i = row * k + left; i < row * k + left + width; i++)
                out->codes[first + i] = t4_f32_to_e4m3(values[i] / scale);
        }
    }
}

static void round_piece(const job *work, const float *values, int64_t first, int64_t count)
{
    t4_unpacked *out = work->out;
    t4_format format = out->weights.format;
    if (format == T4_FORMAT_FP8) {
        round_fp8(values, first, count, out);
        return;
    }
    if (format == T4_FORMAT_NVFP4) {
        float *row = out->scales + 2 * (first / out->weights.k);
        row[0] =
            fmaxf(t4_largest_magnitude(values, count) / (E2M1_MAX * E4M3_MAX), LEAST_MULTIPLIER);
        row[1] = 1;
    }
    int64_t size = out->weights.group_size;
    int64_t index = work->absmax ? first / size : first / out->weights.k * out->groups;
    for (int64_t at = 0; at < count; at += size, index++) {
        int64_t length = t4_min(size, count - at);
        uint8_t *codes = out->codes + first + at;
        if (work->absmax)
            work->absmax[index] = t4_round_to_codebook(&work->book, values + at, length, codes);
        else if (t4_is_block_format(format))
            t4_round_block(&work->book, values + at, index, out);
        else
            t4_round_integers(values + at, length, index, codes, out);
    }
}

/* Returns how many values come before the first that is not finite. */
static int64_t widen(const t4_array *w, int64_t first, int64_t count, float *values)
{
    for (int64_t i = 0; i < count; i++) {
        values[i] = t4_load_float(w->data, w->dtype, first + i);
        if (!isfinite(values[i]))
            return i;
    }
    return count;
}

static t4_status round_pieces(const job *work, t4_error *error)
{
    int64_t total = work->w->rows * work->w->columns, bad = total;
    bool no_memory = false;
    T4_PARALLEL(reduction(min : bad) reduction(| : no_memory) if (total >= T4_PARALLEL_MIN))
    {
        float *values = calloc((size_t)work->piece, sizeof *values);
        no_memory = !values;
#pragma omp for
        for (int64_t first = 0; first < total; first += work->piece) {
            int64_t count = t4_min(work->piece, total - first);
            int64_t finite = values ? widen(work->w, first, count, values) : 0;
            if (finite == count)
                round_piece(work, values, first, count);
            else
                bad = t4_min(bad, first + finite);
        }
        free(values);
    }
    if (no_memory)
        return T4_NO_MEMORY(error, "quantising");
    if (bad < total)
        return T4_BAD_INPUT(error, "weight [%" PRId64 ", %" PRId64 "] is not finite in f32",
                            bad / work->w->columns, bad % work->w->columns);
    return T4_OK;
}

static t4_status check_scales(const t4_unpacked *out, t4_error *error)
{
    if (t4_formats[out->weights.format].scaling != T4_SCALING_FLOAT)
        return T4_OK;
    for (int64_t i = 0; i < out->weights.n * out->groups; i++)
        if (!isfinite(out->scales[i]) || (out->mins && !isfinite(out->mins[i])))
            return T4_BAD_INPUT(error,
                                "row %" PRId64 " has weights too large for the f16 scales of %s",
                                i / out->groups, t4_format_name(out->weights.format));
    return T4_OK;
}

static t4_status fill(const t4_array *w, const t4_quantize_options *options, t4_unpacked *out,
                      t4_error *error)
{
    job work = {.w = w, .out = out, .piece = w->columns};
    if (options->format == T4_FORMAT_FP8 && options->group_size > 0)
        work.piece *= t4_min(options->group_size, w->rows);
    if (t4_formats[options->format].max_group)
        work.book = t4_codebook_make(options->format);
    if (!t4_formats[options->format].flat) {
        T4_TRY(round_pieces(&work, error));
        return check_scales(out, error);
    }
    work.piece = FLAT_PIECE;
    float *apart = options->nested ? calloc((size_t)out->groups, sizeof *apart) : NULL;
    work.absmax = options->nested ? apart : out->scales;
    t4_status status = work.absmax ? round_pieces(&work, error) : T4_NO_MEMORY(error, "absmax");
    if (status == T4_OK && apart)
        t4_round_nested(apart, out);
    free(apart);
    return status;
}

t4_status t4_quantize(const t4_array *w, const t4_quantize_options *options, t4_weights **weights,
                      t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    t4_quantize_options chosen;
    if (!weights)
        return T4_BAD_INPUT(error, "t4_quantize needs a place for its result");
    *weights = NULL;
    T4_TRY(t4_array_check(w, error));
    T4_TRY(t4_quantize_resolve(options, &chosen, error));
    t4_layer_info info = {.format = chosen.format,
                          .n = w->rows,
                          .k = w->columns,
                          .group_size = chosen.group_size,
                          .nested = chosen.nested};
    if (info.n < 1 || info.k < 1 || info.n > T4_MAX_DIMENSION || info.k > T4_MAX_DIMENSION)
        return T4_BAD_INPUT(error,
                            "cannot quantise %" PRId64 " x %" PRId64
                            " weights; each size must be from 1 to %" PRId64,
                            info.n, info.k, T4_MAX_DIMENSION);
    if (t4_is_block_format(info.format) && info.k % info.group_size)
        return T4_BAD_INPUT(error, "%s needs K to be a multiple of %" PRId64 ", not %" PRId64,
                            t4_format_name(info.format), info.group_size, info.k);
    if (!t4_formats[info.format].flat && (info.group_size < 0 || info.group_size > info.k))
        info.group_size = info.k;

    t4_unpacked *out;
    T4_TRY(t4_unpacked_create(&info, &out, error));
    t4_status status = fill(w, &chosen, out, error);
    if (status == T4_OK)
        status = t4_weights_check(&out->weights, error);
    if (status == T4_OK)
        *weights = &out->weights;
    else
        t4_weights_free(&out->weights);
    return status;
}
