/* The instruction itself is run on stand-ins for its sources, so no layout is written twice. */
#include "emu/check/matrix.h"

typedef struct stand_in {
    _Alignas(64) uint32_t rows[4 * EMU_FRAGMENT_REGISTERS][EMU_LANES];
    ptx_operand operands[4 * EMU_FRAGMENT_REGISTERS];
    ptx_instr in;
    int results;
} stand_in;

static void run(emu_warp *warp, stand_in *s, emu_stain *results)
{
    char *registers = warp->bank[PTX_BANK_REGISTERS];
    warp->bank[PTX_BANK_REGISTERS] = (char *)s->rows;
    s->in.run(warp, &s->in, EMU_ALL_LANES);
    warp->bank[PTX_BANK_REGISTERS] = registers;
    for (int i = 0; i < s->results; i++)
        for (int lane = 0; lane < EMU_LANES; lane++)
            results->registers[i][lane] |= s->rows[i][lane];
}

/* `fill` in each element of a word that is not zero. */
static uint32_t where_set(uint32_t word, unsigned bits, uint32_t fill)
{
    uint32_t found = 0;
    for (unsigned at = 0; at < 32; at += bits)
        found |= word >> at << (32 - bits) ? fill << at : 0;
    return found;
}

static uint32_t stain_of(const emu_stain *sources, int index, int lane)
{
    const emu_stain *stain = &sources[index / EMU_FRAGMENT_REGISTERS];
    return stain->origin ? stain->registers[index % EMU_FRAGMENT_REGISTERS][lane] : 0;
}

/* An integer times zero is defined, so ones stand for what is undefined in one factor, and for what
 * may be other than zero in the other. Bits are not multiplied, and differ from zeros. */
static void stand_in_integers(const emu_warp *warp, const ptx_instr *in, const emu_stain *sources,
                              bool for_a, stand_in *s)
{
    int count = in->operand_count - s->results, first_c = count - s->results;
    int first_b = in->is.shape == PTX_M32N8K16 ? 4 : in->is.shape == PTX_M16N16K16 ? 2 : 1;
    unsigned bits = ptx_bits(in->is.type[1]);
    for (int i = 0; i < count; i++) {
        bool is_other = i < first_c && (i < first_b) != for_a;
        const uint32_t *values = emu_row(warp, &in->operand[s->results + i]);
        for (int lane = 0; lane < EMU_LANES; lane++) {
            uint32_t word = stain_of(sources, i, lane);
            word = !is_other ? word : bits > 1 ? word | values[lane] : 0;
            s->rows[s->results + i][lane] = where_set(word, i < first_c ? bits : 32, 1);
        }
    }
}

/* For reals a NaN stands for what is undefined, as the bytes may well hold one. */
void t4_matrix_stain(emu_warp *warp, const ptx_instr *in, const emu_stain *sources,
                     emu_stain *results)
{
    stand_in s = {.in = *in};
    s.in.operand = s.operands;
    s.in.is.sat = false;
    for (uint32_t i = 0; i < in->operand_count; i++) {
        s.operands[i] = in->operand[i];
        s.operands[i].bank = PTX_BANK_REGISTERS;
        s.operands[i].at = i * PTX_ROW_BYTES;
        s.results += in->operand[i].is_result;
    }
    memset(results->registers, 0, sizeof results->registers);
    bool integers = in->is.type[0] == PTX_S32;
    for (int for_a = 0; integers && for_a < 2; for_a++) {
        stand_in_integers(warp, in, sources, for_a, &s);
        run(warp, &s, results);
    }
    for (int i = s.results; !integers && i < in->operand_count; i++)
        for (int lane = 0; lane < EMU_LANES; lane++)
            s.rows[i][lane] = where_set(stain_of(sources, i - s.results, lane), 16, 0xffff);
    if (!integers)
        run(warp, &s, results);
    unsigned bits = ptx_bits(in->is.type[0]);
    for (int i = 0; i < s.results; i++)
        for (int lane = 0; lane < EMU_LANES; lane++)
            results->registers[i][lane] =
                where_set(results->registers[i][lane], bits, UINT32_MAX >> (32 - bits));
}
