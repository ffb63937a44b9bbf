/* wmma. PTX leaves its fragments opaque; here they are tiles in mma's own layouts.
 *
 * A fragment of A or B is a list of tiles, each 8 rows of A or columns of B by 16 bytes along k. An
 * f16 fragment always has 8 registers, and repeats itself to fill them. The accumulator is a list
 * of 8 x 8 tiles, down and then across. m8n32k16 is computed as its transpose, m32n8k16. */
#include "base/util.h"
#include "emu/check/order.h"
#include "emu/check/undefined.h"
#include "emu/ops/access.h"
#include "emu/ops/form.h"
#include "emu/ops/mma.h"
#include "ref/isa/float.h"
#include "ref/isa/mma.h"

typedef struct shape {
    int m, n, k;
} shape;

static shape shape_of(const ptx_modifiers *is)
{
    static const shape shapes[] = {[PTX_M16N16K16] = {16, 16, 16},
                                   [PTX_M32N8K16] = {32, 8, 16},
                                   [PTX_M8N32K16] = {8, 32, 16},
                                   [PTX_M8N8K32] = {8, 8, 32},
                                   [PTX_M8N8K128] = {8, 8, 128}};
    return shapes[is->shape];
}

/* Of the two factors, the tall one gives the accumulator's tiles their rows. */
static bool is_tall(const ptx_modifiers *is, int matrix)
{
    return (matrix == PTX_MATRIX_A) != (is->shape == PTX_M8N32K16);
}

/* The register of an f16 factor that holds this group of 8 and this half of k. */
static int f16_register(bool tall, int group, int half)
{
    return tall ? group % 2 + 2 * half + 4 * (group / 2) : half + 2 * group;
}

typedef struct place {
    int row, column; /* in elements */
} place;

static place accumulator_place(const ptx_modifiers *is, int element, int lane)
{
    shape s = shape_of(is);
    bool flipped = is->shape == PTX_M8N32K16;
    int tile = element / 2, tiles_down = t4_max(t4_max(s.m, s.n) / 8, 1);
    int down = 8 * (tile % tiles_down) + lane / 4;
    int across = 8 * (tile / tiles_down) + 2 * (lane % 4) + element % 2;
    return flipped ? (place){across, down} : (place){down, across};
}

static place factor_place(const ptx_modifiers *is, int element, int lane)
{
    shape s = shape_of(is);
    int in_register = 32 / ptx_bits(is->type[0]), index = element / in_register;
    int group = index, k = in_register * (lane % 4) + element % in_register;
    if (is->type[0] == PTX_F16) {
        index &= (is->mode == PTX_MATRIX_A ? s.m : s.n) / 4 - 1;
        bool tall = is_tall(is, is->mode);
        group = tall ? index % 2 + 2 * (index / 4) : index / 2;
        k += 8 * (tall ? index / 2 % 2 : index % 2);
    }
    int outer = 8 * group + lane / 4;
    return is->mode == PTX_MATRIX_A ? (place){outer, k} : (place){k, outer};
}

static uint64_t bit_offset(const ptx_modifiers *is, uint64_t stride, int element, int lane)
{
    place p = is->mode == PTX_MATRIX_C ? accumulator_place(is, element, lane)
                                       : factor_place(is, element, lane);
    return ptx_bits(is->type[0]) *
           (is->column_major[0] ? p.column * stride + p.row : p.row * stride + p.column);
}

static uint64_t stride_of(const emu_warp *warp, const ptx_instr *in)
{
    const ptx_operand *given = &in->operand[in->operand_count - 1];
    if (given->type)
        return emu_get(warp, given, 0);
    shape s = shape_of(&in->is);
    if (in->is.column_major[0])
        return in->is.mode == PTX_MATRIX_B ? s.k : s.m;
    return in->is.mode == PTX_MATRIX_A ? s.k : s.n;
}

/* The warp moves a matrix as one, and which lane moves what is not the program's to know. */
static void act_as_one(emu_warp *warp)
{
    if (warp->launch->checks_races)
        t4_order_sync_lanes(warp, EMU_ALL_LANES);
}

/* Moves a register at a time where its elements are adjacent in memory, else an element. */
static void transfer(emu_warp *warp, const ptx_instr *in, PTX_UNUSED uint32_t lanes)
{
    bool loads = in->operand->is_result;
    int count = in->operand_count - 2, bits = ptx_bits(in->is.type[0]);
    const ptx_operand *registers = in->operand + !loads,
                      *address = in->operand + (loads ? count : 0);
    uint64_t stride = stride_of(warp, in);
    int size = bit_offset(&in->is, 2, 1, 0) == (uint64_t)bits || bits < 8 ? 4 : bits / 8;
    emu_register fragment[8];
    for (int i = 0; !loads && i < count; i++)
        memcpy(fragment[i], emu_row(warp, &registers[i]), PTX_ROW_BYTES);
    emu_stain stain;
    t4_undefined_get(warp, registers, loads ? 0 : count, &stain);
    act_as_one(warp);
    for (int at = 0; at < 4 * count; at += size) {
        emu_access access;
        t4_access_begin(&access, warp, in, address, EMU_ALL_LANES, size,
                        loads ? EMU_READS : EMU_WRITES);
        for (int lane = 0; lane < EMU_LANES; lane++)
            emu_set_address(&access, lane,
                            emu_address(&access, lane) +
                                bit_offset(&in->is, stride, 8 * at / bits, lane) / 8);
        while (t4_access_next(&access)) {
            EMU_EACH_LANE (lane, access.lanes) {
                uint8_t *held = (uint8_t *)&fragment[at / 4][lane] + at % 4;
                uint8_t *stored = access.bytes + access.offset[lane];
                memcpy(loads ? held : stored, loads ? stored : held, size);
                uint8_t *stained = (uint8_t *)&stain.registers[at / 4][lane] + at % 4;
                if (access.unwritten_lanes >> lane & 1)
                    t4_undefined_stain(&access, lane, &stain, stained);
                else if (!loads && stain.origin)
                    t4_undefined_store_stained(&access, lane, &stain, stained);
            }
        }
    }
    act_as_one(warp);
    for (int i = 0; loads && i < count; i++)
        memcpy(emu_row(warp, &registers[i]), fragment[i], PTX_ROW_BYTES);
    t4_undefined_put(warp, registers, loads ? count : 0, &stain);
    warp->worker->changed |= !loads;
}

/* Where the operands of a wmma.mma are, with the factors as tall and wide. */
typedef struct product {
    const ptx_operand *tall, *wide, *c;
    int tiles_down, tiles_across;
} product;

static product product_of(const ptx_instr *in, bool halves)
{
    shape s = shape_of(&in->is);
    const ptx_operand *a = in->operand;
    while (a->is_result)
        a++;
    const ptx_operand *b = a + (halves ? 8 : s.m / 8), *c = b + (halves ? 8 : s.n / 8);
    return is_tall(&in->is, PTX_MATRIX_A) ? (product){a, b, c, s.m / 8, s.n / 8}
                                          : (product){b, a, c, s.n / 8, s.m / 8};
}

static void widen(emu_register *sums)
{
    for (int i = 8; i--;)
        for (int lane = 0; lane < EMU_LANES; lane++)
            sums[i][lane] = t4_f32_bits(t4_f16_to_f32(sums[i / 2][lane] >> 16 * (i % 2)));
}

static void narrow(emu_register *sums)
{
    for (int i = 0; i < 4; i++)
        for (int lane = 0; lane < EMU_LANES; lane++)
            sums[i][lane] = t4_f32_to_f16(t4_f32_from_bits(sums[2 * i][lane])) |
                            (uint32_t)t4_f32_to_f16(t4_f32_from_bits(sums[2 * i + 1][lane])) << 16;
}

/* .satfinite: an infinity becomes the largest finite value, and a NaN becomes +0. */
static uint32_t made_finite(uint32_t bits, uint32_t sign, uint32_t infinity)
{
    uint32_t magnitude = bits & (sign - 1);
    return magnitude > infinity ? 0 : bits - (magnitude == infinity);
}

static void add_in_two_steps(const emu_warp *warp, const product *p, emu_register *sums, bool wide)
{
    for (int tile = 0; tile < 4; tile += 2) {
        int down = tile % p->tiles_down, across = tile / p->tiles_down;
        for (int half = 0; half < 2; half++)
            t4_mma_step_f16(warp->launch->options->arch,
                            emu_row(warp, &p->tall[f16_register(true, down, half)]),
                            emu_row(warp, &p->tall[f16_register(true, down + 1, half)]),
                            emu_row(warp, &p->wide[f16_register(false, across, half)]),
                            sums + (wide ? 2 * tile : tile), wide ? PTX_F32 : PTX_F16);
    }
}

static void add_in_one_step(const emu_warp *warp, const product *p, emu_register *sums, bool wide)
{
    for (int output = 0; output < 4 * 64; output++) {
        int tile = output / 64, row = output / 8 % 8, column = output % 8;
        int down = tile % p->tiles_down, across = tile / p->tiles_down, lane = 4 * row + column / 2;
        uint16_t a[16], b[16];
        for (int half = 0; half < 2; half++) {
            memcpy(a + 8 * half, emu_row(warp, &p->tall[f16_register(true, down, half)]) + 4 * row,
                   16);
            memcpy(b + 8 * half,
                   emu_row(warp, &p->wide[f16_register(false, across, half)]) + 4 * column, 16);
        }
        uint32_t *word = &sums[wide ? 2 * tile + column % 2 : tile][lane];
        uint32_t shift = wide ? 0 : 16 * (column % 2), mask = wide ? UINT32_MAX : 0xffff;
        uint32_t sum = t4_mma_dot16(warp->launch->options->arch, wide ? T4_F32 : T4_F16, a, b,
                                    *word >> shift & mask);
        *word = (*word & ~(mask << shift)) | sum << shift;
    }
}

static void multiply_f16(emu_warp *warp, const ptx_instr *in, PTX_UNUSED uint32_t lanes)
{
    product p = product_of(in, true);
    bool wide_d = in->is.type[0] == PTX_F32, wide_c = in->is.type[1] == PTX_F32;
    emu_register sums[8];
    for (int i = 0; i < (wide_c ? 8 : 4); i++)
        memcpy(sums[i], emu_row(warp, &p.c[i]), PTX_ROW_BYTES);
    if (wide_d && !wide_c)
        widen(sums);
    if (warp->launch->options->arch == T4_ARCH_HOPPER)
        add_in_one_step(warp, &p, sums, wide_d || wide_c);
    else
        add_in_two_steps(warp, &p, sums, wide_d || wide_c);
    if (wide_c && !wide_d)
        narrow(sums);
    for (int i = 0; i < (wide_d ? 8 : 4); i++) {
        for (uint32_t *word = sums[i]; in->is.sat && word < sums[i] + EMU_LANES; word++)
            *word = wide_d ? made_finite(*word, 0x80000000, 0x7f800000)
                           : made_finite(*word & 0xffff, 0x8000, 0x7c00) |
                                 made_finite(*word >> 16, 0x8000, 0x7c00) << 16;
        memcpy(emu_row(warp, &in->operand[i]), sums[i], PTX_ROW_BYTES);
    }
}

static void multiply_integers(emu_warp *warp, const ptx_instr *in, PTX_UNUSED uint32_t lanes)
{
    product p = product_of(in, false);
    int tiles = p.tiles_down * p.tiles_across;
    emu_register sums[8];
    for (int i = 0; i < 2 * tiles; i++)
        memcpy(sums[i], emu_row(warp, &p.c[i]), PTX_ROW_BYTES);
    for (int tile = 0; tile < tiles; tile++)
        t4_mma_step_integer(&in->is, emu_row(warp, &p.tall[tile % p.tiles_down]),
                            emu_row(warp, &p.wide[tile / p.tiles_down]), sums + 2 * tile);
    for (int i = 0; i < 2 * tiles; i++)
        memcpy(emu_row(warp, &in->operand[i]), sums[i], PTX_ROW_BYTES);
}

#define K16 " m16n16k16|m32n8k16|m8n32k16"
#define IN_MEMORY " sync ?aligned ?global|shared|shared::cta "
#define LOAD "wmma load" IN_MEMORY
#define STORE "wmma store d" IN_MEMORY "row|col"
#define MULTIPLY "wmma mma sync ?aligned row|col row|col ?satfinite"
#define BY_WARP(function, how)                                                                     \
    .run = (function), .flow = PTX_ALIGNED, .taint = (how), .least_target = 70
#define LOADS BY_WARP(transfer, PTX_TAINT_ALL)
#define STORES BY_WARP(transfer, PTX_TAINT_STORED)
#define MULTIPLIES(function) BY_WARP(function, PTX_TAINT_MATRIX)

const ptx_form t4_wmma_forms[] = {
    {LOAD "a|b row|col" K16 " f16", "={8} m ?4", LOADS},
    {LOAD "a|b row|col m16n16k16 s8|u8", "={2} m ?4", LOADS},
    {LOAD "a row|col m32n8k16 s8|u8", "={4} m ?4", LOADS},
    {LOAD "b row|col m32n8k16 s8|u8", "={1} m ?4", LOADS},
    {LOAD "a row|col m8n32k16 s8|u8", "={1} m ?4", LOADS},
    {LOAD "b row|col m8n32k16 s8|u8", "={4} m ?4", LOADS},
    {LOAD "a row m8n8k32 s4|u4", "={1} m ?4", LOADS},
    {LOAD "b col m8n8k32 s4|u4", "={1} m ?4", LOADS},
    {LOAD "a row m8n8k128 b1", "={1} m ?4", LOADS},
    {LOAD "b col m8n8k128 b1", "={1} m ?4", LOADS},
    {LOAD "c row|col" K16 " f16", "={4} m ?4", LOADS},
    {LOAD "c row|col" K16 " f32|s32", "={8} m ?4", LOADS},
    {LOAD "c row|col m8n8k32|m8n8k128 s32", "={2} m ?4", LOADS},
    {STORE K16 " f16", "m {4} ?4", STORES},
    {STORE K16 " f32|s32", "m {8} ?4", STORES},
    {STORE " m8n8k32|m8n8k128 s32", "m {2} ?4", STORES},
    {MULTIPLY K16 " f16 f16", "={4} {8} {8} {4}", MULTIPLIES(multiply_f16)},
    {MULTIPLY K16 " f16 f32", "={4} {8} {8} {8}", MULTIPLIES(multiply_f16)},
    {MULTIPLY K16 " f32 f16", "={8} {8} {8} {4}", MULTIPLIES(multiply_f16)},
    {MULTIPLY K16 " f32 f32", "={8} {8} {8} {8}", MULTIPLIES(multiply_f16)},
    {MULTIPLY " m16n16k16 s32 s8|u8 s8|u8 s32", "={8} {2} {2} {8}", MULTIPLIES(multiply_integers)},
    {MULTIPLY " m32n8k16 s32 s8|u8 s8|u8 s32", "={8} {4} {1} {8}", MULTIPLIES(multiply_integers)},
    {MULTIPLY " m8n32k16 s32 s8|u8 s8|u8 s32", "={8} {1} {4} {8}", MULTIPLIES(multiply_integers)},
    {MULTIPLY " m8n8k32 s32 s4|u4 s4|u4 s32", "={2} {1} {1} {2}", MULTIPLIES(multiply_integers)},
    {MULTIPLY " xor popc m8n8k128 s32 b1 b1 s32", "={2} {1} {1} {2}",
     MULTIPLIES(multiply_integers)},
    {0},
};
