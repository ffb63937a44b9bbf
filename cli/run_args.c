#include "cli/run_args.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"
#include "base/util.h"
#include "cli/cli.h"

enum {
    MAX_PARAM_BYTES = 32768,
    CHUNK_BYTES = 1 << 20
};

typedef struct field {
    uint64_t bits;
    size_t size;
} field;

static t4_status read_integer(const char *word, const char *text, field *value, t4_error *error)
{
    bool is_signed = word[0] == 's', negative = is_signed && text[0] == '-';
    uint64_t most = UINT64_MAX >> (64 - 8 * value->size + is_signed);
    if (cli_parse_number(word, text + negative, 0, most + negative, &value->bits, NULL) != T4_OK)
        return T4_BAD_INPUT(error, "'%s' needs a whole number from %" PRId64 " to %" PRIu64, word,
                            is_signed ? (int64_t)~most : 0, most);
    value->bits = negative ? -value->bits : value->bits;
    return T4_OK;
}

static t4_status read_real(const char *word, const char *text, field *value, t4_error *error)
{
    char *end;
    errno = 0;
    float narrow = value->size == 4 ? strtof(text, &end) : 0;
    double wide = value->size == 4 ? narrow : strtod(text, &end);
    if (end == text || *end || isspace((unsigned char)*text) || (errno && isinf(wide)))
        return T4_BAD_INPUT(error, "'%s' needs a number that %.3s can hold", word, word);
    memcpy(&value->bits, value->size == 4 ? (void *)&narrow : (void *)&wide, value->size);
    return T4_OK;
}

static t4_status make_emulated(t4_emu *emu, const cli_run_buffer *buffer, const void *bytes,
                               uint64_t *address, t4_error *error)
{
    T4_TRY(t4_emu_alloc(emu, buffer->size, address, error));
    T4_TRY(t4_emu_label(emu, *address, buffer->word, error));
    if (strncmp(buffer->word, "scratch=", 8) == 0)
        return T4_OK;
    return bytes ? t4_emu_write(emu, *address, bytes, buffer->size, error)
                 : t4_emu_fill(emu, *address, 0, buffer->size, error);
}

/* With no bytes it holds zeros. */
static t4_status make_buffer(cli_run_args *args, const char *word, const void *bytes,
                             cli_run_buffer *buffer, t4_error *error)
{
    t4_device *gpu = args->target.gpu;
    buffer->word = word;
    if (gpu) {
        T4_TRY(t4_device_alloc(gpu, buffer->size, &buffer->address, error));
        return bytes ? t4_device_write(gpu, buffer->address, bytes, buffer->size, error)
                     : t4_device_fill(gpu, buffer->address, 0, buffer->size, error);
    }
    if (bytes && args->keeps_inputs) {
        if (!(buffer->input = malloc(buffer->size + 1)))
            return T4_NO_MEMORY(error, word);
        memcpy(buffer->input, bytes, buffer->size);
    }
    return make_emulated(args->target.emu, buffer, bytes, &buffer->address, error);
}

static t4_status claim_path(cli_run_buffer *buffer, const char *path, size_t length,
                            t4_error *error)
{
    buffer->path = strndup(path, length);
    return buffer->path ? cli_claim_output(buffer->path, error)
                        : T4_NO_MEMORY(error, "a file name");
}

/* The kernel sees an array's values alone, in C order and little-endian. */
static t4_status make_array_buffer(cli_run_args *args, const char *word, const t4_file *file,
                                   cli_run_buffer *buffer, t4_error *error)
{
    const t4_npy_layout *layout = &buffer->layout;
    t4_status status = t4_npy_read_layout(file->bytes, file->size, &buffer->layout, error);
    if (status != T4_OK) {
        t4_error_prefix(error, "%s", word);
        return status;
    }
    buffer->size = layout->data_bytes;
    buffer->header = malloc(layout->header_bytes);
    uint8_t *values = buffer->header ? malloc(buffer->size + 1) : NULL;
    if (!values)
        return T4_NO_MEMORY(error, word);
    memcpy(buffer->header, file->bytes, layout->header_bytes);
    t4_npy_unpack(layout, file->bytes + layout->header_bytes, values);
    status = make_buffer(args, word, values, buffer, error);
    free(values);
    return status;
}

static t4_status read_file_buffer(cli_run_args *args, const char *word, const char *path,
                                  cli_run_buffer *buffer, t4_error *error)
{
    if (word[2] == 'o')
        T4_TRY(claim_path(buffer, path, strlen(path), error));
    t4_file file;
    T4_TRY(t4_file_open(buffer->path ? buffer->path : path, &file, error));
    buffer->size = file.size;
    t4_status status = t4_ends_with(path, ".npy") || t4_npy_has_magic(file.bytes, file.size)
                           ? make_array_buffer(args, word, &file, buffer, error)
                           : make_buffer(args, word, file.bytes, buffer, error);
    t4_file_close(&file);
    return status;
}

static t4_status read_fresh_buffer(cli_run_args *args, const char *word, const char *text,
                                   cli_run_buffer *buffer, t4_error *error)
{
    if (word[0] == 'o') {
        const char *colon = strrchr(text, ':');
        if (!colon || colon == text)
            return T4_BAD_INPUT(error, "'%s' needs a file and a size: out=FILE:BYTES", word);
        T4_TRY(claim_path(buffer, text, colon - text, error));
        text = colon + 1;
    }
    T4_TRY(cli_parse_number("a buffer's size", text, 0, INT64_MAX, &buffer->size, error));
    return make_buffer(args, word, NULL, buffer, error);
}

static t4_status read_field(cli_run_args *args, const char *word, field *value, t4_error *error)
{
    static const struct kind {
        const char *prefix;
        size_t size;
    } kinds[] = {{"u8=", 1},  {"s8=", 1},  {"u16=", 2},   {"s16=", 2},    {"u32=", 4},
                 {"s32=", 4}, {"u64=", 8}, {"s64=", 8},   {"f32=", 4},    {"f64=", 8},
                 {"in=", 0},  {"out=", 0}, {"inout=", 0}, {"scratch=", 0}};
    const struct kind *kind = kinds;
    while (strncmp(word, kind->prefix, strlen(kind->prefix)) != 0)
        if (++kind == kinds + T4_COUNT(kinds))
            return T4_BAD_INPUT(
                error,
                "'%s' is not an argument; write u32=7, s32=-1, u64=, f32=1.5, f64=, "
                "in=FILE, inout=FILE or out=FILE:BYTES (t4 run --help has more)",
                word);
    const char *text = word + strlen(kind->prefix);
    *value = (field){.size = kind->size};
    if (kind->size)
        return (word[0] == 'f' ? read_real : read_integer)(word, text, value, error);
    cli_run_buffer *buffer = &args->buffers[args->buffer_count++];
    T4_TRY(
        (word[0] == 'i' ? read_file_buffer : read_fresh_buffer)(args, word, text, buffer, error));
    *value = (field){buffer->address, sizeof buffer->address};
    return T4_OK;
}

/* One parameter: a word, or words between { and } that are laid out as C lays out a struct. */
static t4_status read_param(cli_run_args *args, char ***words, char **end, size_t *size,
                            t4_error *error)
{
    uint8_t *bytes = args->values[args->count++] = calloc(MAX_PARAM_BYTES, 1);
    if (!bytes)
        return T4_NO_MEMORY(error, "an argument");
    bool is_struct = strcmp(**words, "{") == 0;
    *words += is_struct;
    size_t align = 1;
    *size = 0;
    do {
        if (*words == end)
            return T4_BAD_INPUT(error, "a struct argument has no closing }");
        field value;
        T4_TRY(read_field(args, *(*words)++, &value, error));
        *size = t4_round_up(*size, value.size) + value.size;
        if (*size > MAX_PARAM_BYTES)
            return T4_BAD_INPUT(error, "a struct can have at most %d bytes", MAX_PARAM_BYTES);
        memcpy(bytes + *size - value.size, &value.bits, value.size);
        align = t4_max(align, value.size);
    } while (is_struct && (*words == end || strcmp(**words, "}") != 0));
    *words += is_struct;
    *size = t4_round_up(*size, align);
    return T4_OK;
}

/* nvcc names a parameter after its kernel's mangled name. */
static const char *shown_name(const t4_emu_param *param)
{
    const char *number = strncmp(param->name, "_Z", 2) ? NULL : strstr(param->name, "_param_");
    return number ? number + 1 : param->name;
}

t4_status cli_run_args_read(cli_run_args *args, char **words, int count,
                            const t4_emu_kernel *kernel, t4_error *error)
{
    args->values = calloc(count + 1, sizeof *args->values);
    args->buffers = calloc(count + 1, sizeof *args->buffers);
    if (!args->values || !args->buffers)
        return T4_NO_MEMORY(error, "the arguments");
    for (char **end = words + count; words < end;) {
        const char *first = *words;
        size_t size;
        T4_TRY(read_param(args, &words, end, &size, error));
        const t4_emu_param *param =
            kernel && args->count <= kernel->param_count ? &kernel->params[args->count - 1] : NULL;
        if (param && param->size != size)
            return T4_BAD_INPUT(error, "argument %zu (%s) has %zu bytes, but parameter %s takes %u",
                                args->count, *first == '{' ? "a struct" : first, size,
                                shown_name(param), param->size);
    }
    return T4_OK;
}

/* The same allocations in the same order get the same addresses, so the values still hold. */
t4_status cli_run_args_repeat(const cli_run_args *args, t4_emu *other, t4_error *error)
{
    uint64_t address;
    for (size_t i = 0; i < args->buffer_count; i++)
        T4_TRY(make_emulated(other, &args->buffers[i], args->buffers[i].input, &address, error));
    return T4_OK;
}

t4_status cli_run_args_compare(const cli_run_args *args, t4_emu *other, char *text, size_t size,
                               t4_error *error)
{
    uint8_t ours[4096], theirs[sizeof ours];
    *text = 0;
    for (const cli_run_buffer *b = args->buffers; b < args->buffers + args->buffer_count; b++) {
        for (uint64_t at = 0; b->path && at < b->size; at += sizeof ours) {
            size_t count = t4_min(sizeof ours, b->size - at), same = 0;
            T4_TRY(t4_emu_read(args->target.emu, b->address + at, ours, count, error));
            T4_TRY(t4_emu_read(other, b->address + at, theirs, count, error));
            while (same < count && ours[same] == theirs[same])
                same++;
            if (same < count) {
                snprintf(text, size, "byte %" PRIu64 " of %s", at + same, b->word);
                return T4_OK;
            }
        }
    }
    return T4_OK;
}

static t4_status read_back(cli_run_target target, uint64_t address, void *bytes, size_t size,
                           t4_error *error)
{
    return target.gpu ? t4_device_read(target.gpu, address, bytes, size, error)
                      : t4_emu_read(target.emu, address, bytes, size, error);
}

static t4_status write_array(cli_run_target target, const cli_run_buffer *buffer, t4_output *output,
                             t4_error *error)
{
    T4_TRY(t4_output_write(output, buffer->header, buffer->layout.header_bytes, error));
    if (!buffer->size)
        return T4_OK;
    uint8_t *values = calloc(2, buffer->size);
    if (!values)
        return T4_NO_MEMORY(error, buffer->path);
    t4_status status = read_back(target, buffer->address, values, buffer->size, error);
    if (status == T4_OK) {
        t4_npy_pack(&buffer->layout, values, values + buffer->size);
        status = t4_output_write(output, values + buffer->size, buffer->size, error);
    }
    free(values);
    return status;
}

static t4_status write_buffer(cli_run_target target, const cli_run_buffer *buffer,
                              t4_output *output, t4_error *error)
{
    static uint8_t chunk[CHUNK_BYTES];
    if (buffer->header)
        return write_array(target, buffer, output, error);
    /* A new buffer has no element type, so it is an array of bytes. */
    if (t4_ends_with(buffer->path, ".npy"))
        T4_TRY(t4_npy_write_header(output, "|u1", 1, 1, (int64_t)buffer->size, error));
    for (uint64_t at = 0; at < buffer->size; at += sizeof chunk) {
        size_t size = t4_min(sizeof chunk, buffer->size - at);
        T4_TRY(read_back(target, buffer->address + at, chunk, size, error));
        T4_TRY(t4_output_write(output, chunk, size, error));
    }
    return T4_OK;
}

/* No file gets its name until all those after it are written too. */
static t4_status save_from(const cli_run_args *args, size_t index, t4_error *error)
{
    while (index < args->buffer_count && !args->buffers[index].path)
        index++;
    if (index == args->buffer_count)
        return T4_OK;
    t4_output output;
    T4_TRY(t4_output_open(args->buffers[index].path, &output, error));
    t4_status status = write_buffer(args->target, &args->buffers[index], &output, error);
    if (status == T4_OK)
        status = save_from(args, index + 1, error);
    return t4_output_finish(&output, status, error);
}

t4_status cli_run_args_save(const cli_run_args *args, t4_error *error)
{
    return save_from(args, 0, error);
}

void cli_run_args_release(cli_run_args *args)
{
    for (size_t i = 0; i < args->buffer_count; i++) {
        free(args->buffers[i].path);
        free(args->buffers[i].header);
        free(args->buffers[i].input);
        if (args->target.gpu)
            t4_device_free(args->target.gpu, args->buffers[i].address);
    }
    for (size_t i = 0; i < args->count; i++)
        free(args->values[i]);
    free(args->values);
    free(args->buffers);
}
