/* NVIDIA does not publish this format. The fields are those seen in the output of nvcc 12 and 13.
 */
#include "emu/driver/fatbin.h"

#include <elf.h>
#include <lz4.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "base/error.h"
#include "emu/core/limits.h"

#define FATBIN_MAGIC 0xba55ed50u

enum {
    PACKED_BY_LZ4 = 0x2000,
    PACKED_BY_ZSTD = 0x8000,
    LZ4_BEST_RATIO = 255
};

typedef struct fatbin_header {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t entry_bytes;
} fatbin_header;

typedef struct entry_header {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t payload_bytes; /* padded */
    uint32_t packed_bytes, unused_1[2];
    uint32_t target; /* 75 for sm_75 */
    uint64_t unused_2, flags, unused_3, unpacked_bytes;
} entry_header;

t4_span t4_fatbin_at(const void *start)
{
    fatbin_header header = {0};
    if (start)
        memcpy(&header, start, sizeof header);
    return (t4_span){start,
                     header.magic == FATBIN_MAGIC ? header.header_bytes + header.entry_bytes : 0};
}

void *t4_fatbin_wrap(t4_image_kind kind, unsigned target, t4_span image)
{
    entry_header entry = {kind, .header_bytes = sizeof entry, image.size, .target = target};
    fatbin_header header = {FATBIN_MAGIC, 1, sizeof header, sizeof entry + image.size};
    char *made =
        image.size <= EMU_MAX_TEXT_BYTES ? malloc(sizeof header + header.entry_bytes) : NULL;
    if (made)
        memcpy(mempcpy(mempcpy(made, &header, sizeof header), &entry, sizeof entry), image.bytes,
               image.size);
    return made;
}

static t4_status damaged(t4_error *error, const char *why)
{
    return T4_BAD_INPUT(error, "the fat binary is damaged: %s", why);
}

/* Checked before anything is allocated, so that a few bytes cannot ask for a gigabyte. */
static bool sizes_agree(const entry_header *entry, const uint8_t *payload)
{
    if (entry->packed_bytes > entry->payload_bytes || entry->packed_bytes > EMU_MAX_TEXT_BYTES)
        return false;
    if (!(entry->flags & PACKED_BY_ZSTD))
        return entry->unpacked_bytes / LZ4_BEST_RATIO <= entry->packed_bytes;
    unsigned long long stated = ZSTD_getFrameContentSize(payload, entry->packed_bytes);
    return (stated == entry->unpacked_bytes || stated == ZSTD_CONTENTSIZE_UNKNOWN) &&
           entry->unpacked_bytes / ZSTD_BLOCKSIZE_MAX <= entry->packed_bytes / 4;
}

static t4_status unpack(const entry_header *entry, const uint8_t *payload, t4_image *image,
                        t4_error *error)
{
    bool packed = entry->flags & (PACKED_BY_LZ4 | PACKED_BY_ZSTD);
    size_t size = packed ? entry->unpacked_bytes : entry->payload_bytes, made = size;
    if (size > EMU_MAX_TEXT_BYTES)
        return T4_BAD_INPUT(error, "an image in a fat binary can be at most 1 GiB long");
    if (packed && !sizes_agree(entry, payload))
        return damaged(error, "a compressed image has the wrong size");
    char *bytes = malloc(size + 1);
    if (!bytes)
        return T4_NO_MEMORY(error, "a fat binary's image");
    if (entry->flags & PACKED_BY_ZSTD)
        made = ZSTD_decompress(bytes, size, payload, entry->packed_bytes);
    else if (packed)
        made = LZ4_decompress_safe((const char *)payload, bytes, entry->packed_bytes, size);
    else
        memcpy(bytes, payload, size);
    if (made != size) {
        free(bytes);
        return damaged(error, "an image does not decompress");
    }
    bytes[size] = 0;
    *image = (t4_image){bytes, .size = entry->kind == T4_IMAGE_PTX ? strlen(bytes) : size};
    /* The header ends with the options for ptxas. */
    static const char *const spellings[] = {"-fmad false", "-fmad=false"};
    for (int i = 0; i < 2; i++)
        image->forbids_fusion |= memmem(payload - entry->header_bytes, entry->header_bytes,
                                        spellings[i], strlen(spellings[i])) != NULL;
    return T4_OK;
}

static bool suits(const entry_header *entry, t4_image_kind kind)
{
    return entry->kind == kind && entry->target <= EMU_TARGET &&
           (kind == T4_IMAGE_PTX || entry->target / 10 == EMU_TARGET / 10);
}

static void list_entry(char *list, size_t size, const entry_header *entry)
{
    size_t length = strlen(list);
    snprintf(list + length, size - length, "%s%s%u", length ? ", " : "",
             entry->kind == T4_IMAGE_PTX     ? "PTX for compute_"
             : entry->kind == T4_IMAGE_CUBIN ? "machine code for sm_"
                                             : "link-time code for sm_",
             entry->target);
}

t4_status t4_fatbin_extract(t4_span fatbin, t4_image_kind kind, t4_image *image, t4_error *error)
{
    *image = (t4_image){0};
    fatbin_header header;
    if (!t4_span_item(fatbin, 0, &header, sizeof header) || header.magic != FATBIN_MAGIC)
        return T4_BAD_INPUT(error, "this is not a fat binary");
    if (header.header_bytes < sizeof header || header.header_bytes > fatbin.size ||
        header.entry_bytes > fatbin.size - header.header_bytes)
        return damaged(error, "it is cut short");

    entry_header entry, best = {0};
    const uint8_t *payload = NULL;
    char others[512] = "";
    for (t4_span rest = {fatbin.bytes + header.header_bytes, header.entry_bytes}; rest.size;) {
        if (!t4_span_item(rest, 0, &entry, sizeof entry) || entry.header_bytes < sizeof entry ||
            entry.header_bytes > rest.size || entry.payload_bytes > rest.size - entry.header_bytes)
            return damaged(error, "an image overruns it");
        if (suits(&entry, kind) && entry.target >= best.target) {
            best = entry;
            payload = rest.bytes + entry.header_bytes;
        }
        list_entry(others, sizeof others, &entry);
        size_t step = entry.header_bytes + entry.payload_bytes;
        rest = (t4_span){rest.bytes + step, rest.size - step};
    }
    if (!payload)
        return T4_BAD_INPUT(error, "there is no %s that a T4 can run, only %s",
                            kind == T4_IMAGE_PTX ? "PTX" : "machine code",
                            *others ? others : "an empty fat binary");
    return unpack(&best, payload, image, error);
}

/* .nv.info is a list of records: a format, an attribute, and in the sized format a length and that
 * many bytes. A register count is a symbol's number and the count. */
unsigned t4_cubin_registers(t4_span cubin, const char *kernel)
{
    enum {
        SIZED_FORMAT = 4,
        REGISTER_COUNT = 0x2f
    };
    struct {
        uint8_t format, attribute;
        uint16_t length;
        uint32_t symbol, count;
    } record;
    t4_span info = t4_elf_section(cubin, ".nv.info"), symbols = t4_elf_section(cubin, ".symtab");
    t4_span names = t4_elf_section(cubin, ".strtab");
    for (size_t at = 0; at + sizeof record <= info.size;) {
        memcpy(&record, info.bytes + at, sizeof record);
        Elf64_Sym symbol;
        if (record.format == SIZED_FORMAT && record.attribute == REGISTER_COUNT &&
            t4_span_item(symbols, record.symbol, &symbol, sizeof symbol) &&
            !strcmp(t4_elf_string(names, symbol.st_name), kernel))
            return record.count < 256 ? record.count : 0;
        at += 4 + (record.format == SIZED_FORMAT ? record.length : 0);
    }
    return 0;
}
