/* Moves, and conversions between address spaces. */
#include "emu/core/access.h"
#include "emu/ops/form.h"

static void move_predicate(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    emu_set_predicate(warp, in->operand, emu_predicate(warp, in->operand + 1), lanes);
}

/* Lays the sources end to end, and deals their bits out to the results. */
static EMU_VECTORISED void move(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    uint32_t words[8][EMU_LANES];
    const ptx_operand *source = in->operand, *end = in->operand + in->operand_count;
    while (source->is_result)
        source++;
    for (unsigned at = 0, bits; source < end; source++, at += bits) {
        const uint32_t *row = emu_row(warp, source);
        uint32_t *word = words[at / 32], below = (1u << at % 32) - 1;
        bits = ptx_bits(source->type);
        if (!below)
            for (int i = 0; i < source->rows; i++)
                memcpy(words[at / 32 + i], row + i * EMU_LANES, PTX_ROW_BYTES);
        else
            for (int lane = 0; lane < EMU_LANES; lane++)
                word[lane] = (word[lane] & below) | row[lane] << at % 32;
    }
    unsigned at = 0;
    for (const ptx_operand *result = in->operand; result->is_result; result++) {
        uint32_t *word = words[at / 32], shift = at % 32 ? ptx_bits(result->type) : 0;
        for (int lane = 0; shift && lane < EMU_LANES; lane++)
            word[lane] >>= shift;
        for (int i = 0; i < result->rows; i++)
            emu_set_row(emu_row(warp, result) + i * EMU_LANES, words[at / 32 + i], lanes);
        at += ptx_bits(result->type);
    }
}

static void convert_address(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    uint32_t words[2][EMU_LANES], window = emu_window(in->is.space);
    memcpy(words, emu_row(warp, in->operand + 1), sizeof words);
    for (int lane = 0; window && lane < EMU_LANES; lane++)
        words[1][lane] = in->is.to ? 0 : window;
    emu_set_row(emu_row(warp, in->operand), words[0], lanes);
    emu_set_row(emu_row(warp, in->operand) + EMU_LANES, words[1], lanes);
}

/* A kernel's parameters also count as global memory, as PTX says. */
static uint64_t is_in_space(const ptx_modifiers *is, ptx_lane *x)
{
    uint32_t window = x->a >> 32;
    if (is->space == PTX_GLOBAL)
        return window < EMU_WINDOW_SHARED || window > EMU_WINDOW_CONST;
    return window == emu_window(is->space);
}

#define SPACES "global|shared|shared::cta|local|const|param|param::entry"
#define MOVES(function) .run = (function), .kind = PTX_MOVE, .taint = PTX_TAINT_END_TO_END

const ptx_form t4_move_forms[] = {
    {"mov pred", "=p p", MOVES(move_predicate)},
    {"mov ?v2|v4 " PTX_BIT_TYPES "|" PTX_INTEGERS "|f32|f64", "=x x", MOVES(move)},
    {"mov b128", "=x x", MOVES(move), .least_target = 70},
    {"cvta ?to " SPACES " u64", "=t t", .run = convert_address, .kind = PTX_COMPUTATION},
    {"cvta ?to " SPACES " u32", "=t t", .run = move},
    {"isspacep " SPACES, "=p a", .lane = is_in_space},
    {0},
};
