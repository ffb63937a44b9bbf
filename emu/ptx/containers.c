/* Lists, maps and strings in a reader's arena. */
#include "base/error.h"
#include "emu/ptx/reader.h"

struct ptx_entry {
    uint64_t number;
    const char *text;
    size_t length;
    void *value;
};

void *t4_ptx_take(ptx_reader *reader, emu_arena *arena, size_t size)
{
    void *memory = t4_arena_take(arena, size);
    if (!memory) {
        reader->status = T4_NO_MEMORY(reader->error, reader->name);
        longjmp(reader->escape, 1);
    }
    return memory;
}

char *t4_ptx_keep(ptx_reader *reader, emu_arena *arena, ptx_token token)
{
    return memcpy(t4_ptx_take(reader, arena, token.length + 1), token.text, token.length);
}

void *t4_ptx_grow(ptx_reader *reader, void *items, uint32_t count, uint32_t *capacity, size_t size)
{
    if (count < *capacity)
        return items;
    *capacity = 2 * *capacity + 4;
    void *larger = t4_ptx_take(reader, reader->arena, *capacity * size);
    return count ? memcpy(larger, items, count * size) : larger;
}

static struct ptx_entry *slot_of(const ptx_map *map, uint64_t number, const char *text,
                                 size_t length)
{
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t hash = (number ^ number >> 32) * golden;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (uint8_t)text[i]) * golden;
    for (hash >>= 32;; hash++) {
        struct ptx_entry *entry = &map->entries[hash & (map->capacity - 1)];
        if (!entry->value || (entry->number == number && entry->length == length &&
                              memcmp(entry->text, text, length) == 0))
            return entry;
    }
}

void *t4_ptx_find(const ptx_map *map, uint64_t number, const char *text, size_t length)
{
    return map->count ? slot_of(map, number, text, length)->value : NULL;
}

void t4_ptx_put(ptx_reader *reader, ptx_map *map, uint64_t number, const char *text, size_t length,
                void *value)
{
    if (2 * map->count >= map->capacity) {
        ptx_map larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 32};
        larger.entries = t4_ptx_take(reader, reader->arena, larger.capacity * sizeof *map->entries);
        for (uint32_t i = 0; i < map->capacity; i++) {
            const struct ptx_entry *old = &map->entries[i];
            if (old->value)
                *slot_of(&larger, old->number, old->text, old->length) = *old;
        }
        *map = larger;
    }
    struct ptx_entry *entry = slot_of(map, number, text, length);
    map->count += !entry->value;
    *entry = (struct ptx_entry){number, text, length, value};
}
