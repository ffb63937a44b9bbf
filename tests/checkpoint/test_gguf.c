/* The GGUF container and its block types. */
#include "tests/checkpoint/sample.h"

enum {
    U16 = 2,
    U32 = 4,
    STRING = 8,
    ARRAY = 9
};

typedef struct gguf {
    uint8_t bytes[1024];
    size_t size;
} gguf;

static void put(gguf *file, uint64_t value, size_t size)
{
    memcpy(file->bytes + file->size, &value, size);
    file->size += size;
}

static void put_string(gguf *file, const char *text)
{
    put(file, strlen(text), 8);
    for (; *text; text++)
        put(file, (uint8_t)*text, 1);
}

static gguf begin(int tensors, int keys)
{
    gguf file = {"GGUF", 4};
    put(&file, 3, 4);
    put(&file, (uint64_t)tensors, 8);
    put(&file, (uint64_t)keys + 1, 8);
    put_string(&file, "tokens");
    put(&file, ARRAY, 4);
    put(&file, STRING, 4);
    put(&file, 1, 8);
    put_string(&file, "<s>");
    return file;
}

static void put_key(gguf *file, const char *key, int type, uint64_t value)
{
    put_string(file, key);
    put(file, (uint64_t)type, 4);
    put(file, value, (size_t)type);
}

static void put_row(gguf *file, const char *name, int type, uint64_t k, uint64_t offset)
{
    put_string(file, name);
    put(file, 1, 4);
    put(file, k, 8);
    put(file, (uint64_t)type, 4);
    put(file, offset, 8);
}

static const char *finish(gguf *file, const char *name, const void *data, size_t size,
                          int alignment)
{
    file->size = (size_t)t4_round_up((int64_t)file->size, alignment);
    if (data)
        memcpy(file->bytes + file->size, data, size);
    file->size += size;
    return sample_write_bytes(name, file->bytes, file->size);
}

static const char *one_row(int type, uint64_t k, const void *data, size_t size)
{
    gguf file = begin(1, 0);
    put_row(&file, "a.weight", type, k, 0);
    return finish(&file, "m.gguf", data, size, 32);
}

TEST(q4_0_and_q8_0_blocks)
{
    uint8_t block[34] = {0x00, 0xc0, [2] = 0xf0, [17] = 0x93}; /* d = -2 */
    t4_weights *w = sample_load(one_row(2, 32, block, 18), "a");
    ck_assert(w->format == T4_FORMAT_S4 && w->group_size == 32);
    ck_assert(sample_weight(w, 0, 0) == 16 && sample_weight(w, 0, 16) == -14);
    ck_assert(sample_weight(w, 0, 15) == 10 && sample_weight(w, 0, 31) == -2);
    w = sample_load(one_row(8, 32, block, 34), "a");
    ck_assert(w->format == T4_FORMAT_S8 && w->group_size == 32);
    ck_assert(sample_weight(w, 0, 0) == 32 && sample_weight(w, 0, 15) == 218);
}

/* Each weight by the format's own formula, from random bytes. */
TEST(k_quant_blocks)
{
    uint8_t *block = sample_codes(210, 8, 4);
    memcpy(block, (uint16_t[]){0x4000, 0x3800}, 4); /* d = 2, dmin = 0.5 */
    memcpy(block + 208, (uint16_t[]){0x4400}, 2);   /* d = 4 */
    t4_weights *q4 = sample_load(one_row(12, 256, block, 144), "a");
    t4_weights *q6 = sample_load(one_row(14, 256, block, 210), "a");
    const uint8_t *s = block + 4;
    for (int i = 0; i < 256; i++) {
        int j = i / 32, l = i % 32, h = i / 128, t = j % 4;
        int scale = j < 4 ? s[j] % 64 : s[j + 4] % 16 + 16 * (s[j - 4] / 64);
        int min = j < 4 ? s[j + 4] % 64 : s[j + 4] / 16 + 16 * (s[j] / 64);
        int q = block[16 + 32 * (j / 2) + l] >> (j % 2 ? 4 : 0) & 15;
        ck_assert_float_eq(sample_weight(q4, 0, i), 2.0f * scale * q - 0.5f * min);
        q = (block[64 * h + 32 * (t % 2) + l] >> (t / 2 ? 4 : 0) & 15) +
            16 * (block[128 + 32 * h + l] >> 2 * t & 3);
        int signed_scale = (block[192 + i / 16] ^ 128) - 128;
        ck_assert_float_eq(sample_weight(q6, 0, i), 4.0f * signed_scale * (q - 32));
    }
}

TEST(other_types_are_refused_by_name)
{
    ASSERT_REFUSED(one_row(16, 256, NULL, 66), "a", "a.weight", "IQ2_XXS is not supported");
    ASSERT_REFUSED(one_row(21, 256, NULL, 110), "a", "a.weight", "IQ3_S is not supported");
    ASSERT_REFUSED(one_row(99, 32, NULL, 18), "a", "a.weight", "type 99 is not supported");
    ASSERT_REFUSED(one_row(1, 32, NULL, 64), "a", "F16", "not quantised");
}

TEST(alignment_and_bias)
{
    uint8_t data[132] = {0x00, 0x3c, 5, [130] = 0x20, 0x41};
    gguf file = begin(2, 1);
    put_key(&file, "general.alignment", U32, 128);
    put_row(&file, "a.weight", 8, 32, 0);
    put_row(&file, "a.bias", 0, 1, 128);
    t4_weights *w = sample_load(finish(&file, "any-name", data, sizeof data, 128), "a");
    ck_assert(sample_weight(w, 0, 0) == 5 && w->bias[0] == 10);
    for (size_t size = 1; size < file.size; size++)
        ASSERT_REFUSED(sample_write_bytes("m.gguf", file.bytes, size), "a", "m.gguf", "truncated");
}

TEST(damaged_headers_are_refused)
{
    static const struct {
        size_t at;
        uint32_t value;
        const char *cause;
    } changes[] = {
        {0, 0x6c6d6767, "magic"},     {4, 1, "version 1"},       {4, 3 << 24, "big-endian"},
        {12, 1, "tensor count"},      {28, 1, "truncated"},      {38, 13, "value type 13"},
        {50, ~0u, "truncated"},       {81, 5, "5 dimensions"},   {85, 48, "whole blocks"},
        {89, 1u << 31, "impossible"}, {97, 8, "multiple of 32"}, {101, ~0u, "truncated"},
    };
    for (size_t i = 0; i < T4_COUNT(changes); i++) {
        gguf file = begin(1, 0);
        put_row(&file, "a.weight", 2, 32, 0);
        memcpy(file.bytes + changes[i].at, &changes[i].value, 4);
        ASSERT_REFUSED(finish(&file, "m.gguf", NULL, 64, 32), "a", "m.gguf", changes[i].cause);
    }
    gguf file = begin(0, 1);
    put_key(&file, "general.alignment", U32, 0);
    ASSERT_REFUSED(finish(&file, "m.gguf", NULL, 0, 32), "a", "general.alignment", "power of two");
    file = begin(2, 0);
    put_row(&file, "a.weight", 8, 32, 0);
    put_row(&file, "b.weight", 8, 32, 32);
    ASSERT_REFUSED(finish(&file, "m.gguf", NULL, 66, 32), "a", "a.weight and b.weight", "overlap");
    file = begin(0, 1);
    put_string(&file, "deep");
    for (int depth = 0; depth < 20; depth++) {
        put(&file, ARRAY, 4);
        put(&file, 1, depth ? 8 : 0);
    }
    ASSERT_REFUSED(finish(&file, "m.gguf", NULL, 0, 32), "a", "nest", "16 deep");
}

static const char *write_split(const char *name, int index)
{
    gguf file = begin(1, 2);
    put_key(&file, "split.no", U16, (uint64_t)index);
    put_key(&file, "split.count", U16, 2);
    put_row(&file, index ? "b.weight" : "a.weight", 8, 32, 0);
    return finish(&file, name, (uint8_t[34]){0x00, 0x3c, (uint8_t)(index + 1)}, 34, 32);
}

TEST(split_files_are_one_model)
{
    const char *first = write_split("m-00001-of-00002.gguf", 0);
    ASSERT_REFUSED(first, "a", "m-00002-of-00002.gguf", "No such file");
    write_split("m-00002-of-00002.gguf", 0);
    ASSERT_REFUSED(first, "a", "m-00002-of-00002.gguf", "split.no");
    const char *second = write_split("m-00002-of-00002.gguf", 1);
    ck_assert_float_eq(sample_weight(sample_load(first, "b"), 0, 0), 2);
    ck_assert_float_eq(sample_weight(sample_load(second, "a"), 0, 0), 1);
    ck_assert_float_eq(sample_weight(sample_load(test_scratch(""), "b"), 0, 0), 2);
    ASSERT_REFUSED(write_split("renamed.gguf", 0), "a", "one of 2 parts", "00001-of-00002");
    ASSERT_REFUSED(test_scratch(""), "a", "2 models", "renamed.gguf");
}

/* Only the first part says that the alignment is 128. */
static const char *write_aligned_split(int index, int alignment, size_t extra, int tensors)
{
    gguf file = begin(1, index ? 3 : 4);
    put_key(&file, "split.no", U16, (uint64_t)index);
    put_key(&file, "split.count", U16, 2);
    put_key(&file, "split.tensors.count", U32, (uint64_t)tensors);
    if (index == 0)
        put_key(&file, "general.alignment", U32, 128);
    put_row(&file, index ? "b.weight" : "a.weight", 8, 32, 0);
    ck_assert_int_ne(t4_round_up((int64_t)file.size, 32), t4_round_up((int64_t)file.size, 128));
    return finish(&file, test_format("m-0000%d-of-00002.gguf", index + 1),
                  (uint8_t[256]){0x00, 0x3c, (uint8_t)(index + 1)},
                  (size_t)t4_round_up(34, alignment) + extra, alignment);
}

TEST_EACH(a_parts_alignment_is_the_one_that_its_size_shows, 0, 2)
{
    int alignment = _i ? 128 : 32;
    write_aligned_split(0, alignment, 0, 2);
    const char *second = write_aligned_split(1, alignment, 0, 2);
    ck_assert_float_eq(sample_weight(sample_load(second, "a"), 0, 0), 1);
    ck_assert_float_eq(sample_weight(sample_load(second, "b"), 0, 0), 2);
    write_aligned_split(0, alignment, 0, 3);
    ASSERT_REFUSED(second, "b", "split.tensors.count is 3", "hold 2");
    ASSERT_REFUSED(write_aligned_split(1, alignment, 1, 2), "b", second, "general.alignment");
}

TEST(what_changes_a_blocks_meaning_is_refused)
{
    gguf file = begin(1, 1);
    put_key(&file, "general.quantization_version", U32, 3);
    put_row(&file, "a.weight", 8, 32, 0);
    ASSERT_REFUSED(finish(&file, "m.gguf", NULL, 34, 32), "a", "quantization_version 3", "2 is");
    file = begin(2, 0);
    put_row(&file, "a.weight", 8, 32, 0);
    put_row(&file, "a.scale", 0, 1, 64);
    ASSERT_REFUSED(finish(&file, "m.gguf", NULL, 68, 32), "a", "a.scale", "only beside NVFP4");
}
