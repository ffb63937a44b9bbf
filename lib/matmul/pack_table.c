/* The table of NF4 or FP4, as cuda/matmul/decoders/table.cuh looks it up.
 *
 * A byte of entry c is PRMT(first eight, c) ^ PRMT(last eight, c ^ 8). The PRMT that was not meant
 * gives ff or 00, by the top bit of the other entry of the pair (c, c ^ 8). So the two come out
 * with one top bit, and codes are renumbered to pair entries that agree in that of both bytes. */
#include <string.h>

#include "lib/matmul/pack.h"
#include "ref/isa/float.h"
#include "ref/matmul.h"

enum {
    TOP_BITS = 0x8080
};

/* NF4's 0 is paired as -0, which no sum can tell from it. */
static uint16_t entry(t4_format format, int code)
{
    uint16_t half = t4_f32_to_f16(t4_ref_unscaled_value(format, code));
    return format == T4_FORMAT_NF4 && half == 0 ? 0x8000 : half;
}

void t4_pack_order_table(t4_format format, uint8_t stored_codes[T4_TABLE_ENTRIES])
{
    static const uint16_t classes[] = {0, 0x80, 0x8000, TOP_BITS};
    int placed = 0;
    for (int i = 0; i < 4; i++)
        for (int code = 0; code < T4_TABLE_ENTRIES; code++)
            if ((entry(format, code) & TOP_BITS) == classes[i]) {
                stored_codes[code] = (uint8_t)(placed / 2 + placed % 2 * 8);
                placed++;
            }
}

void t4_pack_table(t4_format format, const uint8_t stored_codes[T4_TABLE_ENTRIES], uint8_t *table)
{
    for (int code = 0; code < T4_TABLE_ENTRIES; code++) {
        size_t stored = stored_codes[code];
        float value = t4_ref_table_value(format, code);
        memcpy(table + sizeof value * stored, &value, sizeof value);
        for (size_t plane = 0; plane < 2; plane++) {
            uint8_t byte = (uint8_t)(entry(format, code) >> 8 * plane);
            /* Of a pair with top bits set, the second is kept inverted, and gets the first's ff. */
            table[T4_TABLE_PLANES + T4_TABLE_ENTRIES * plane + stored] =
                stored >= 8 && byte >= 0x80 ? (uint8_t)~byte : byte;
        }
    }
    memcpy(table + T4_TABLE_UNIT, &t4_formats[format].unit, sizeof(float));
}
