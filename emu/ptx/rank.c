/* Orders a routine's instructions so that diverged lanes meet again as early as they can.
 *
 * The scheduler runs the lanes whose instruction has the lowest rank. So a block ranks after all
 * that lead to it, and a loop's exits rank after its whole body, wherever the text puts them. */
#include "emu/ptx/decoder.h"

enum {
    WALK_LIMIT = 1 << 24 /* beyond it loops count as shallower, which costs only convergence */
};

typedef struct block {
    uint32_t first, end;
    PTX_LIST(struct block *) next;
    PTX_LIST(struct block *) previous;
    uint32_t entered, left; /* times of the depth-first search; 0 if unreachable */
    uint32_t explored, waiting, depth;
    const struct block *loop; /* the last whose walk reached it */
} block;

typedef struct graph {
    ptx_reader *reader;
    block *blocks, **stack;
    uint32_t count;
} graph;

static bool ends_block(const ptx_instr *in)
{
    return in->flow == PTX_BRANCH || in->flow == PTX_BRANCH_INDEXED || in->flow == PTX_RETURN ||
           in->flow == PTX_EXIT;
}

/* Lanes can only join others where the scheduler has control, so code that runs on into a branch
 * target gets a hidden branch to it. */
static void branch_into_targets(ptx_decoder *decoder)
{
    ptx_reader *reader = &decoder->reader;
    uint32_t entry = decoder->body.routine->entry, length = decoder->code.count - entry, count;
    uint32_t *moved = t4_ptx_take(reader, reader->arena, length * sizeof *moved);
    for (uint32_t i = 0; i < length; i++)
        for (uint32_t *to = ptx_targets(&decoder->code.items[entry + i], &count); count--;)
            moved[to[count] - entry] = 1;
    uint32_t end = entry;
    for (uint32_t i = 0; i < length; i++) {
        end += moved[i] && i && !decoder->code.items[entry + i - 1].flow;
        moved[i] = end++;
    }
    while (decoder->code.count < end)
        (void)PTX_PUSH(reader, decoder->code);
    ptx_instr *code = decoder->code.items;
    for (uint32_t i = length; i--;) {
        ptx_instr *in = memmove(&code[moved[i]], &code[entry + i], sizeof *in);
        for (uint32_t *to = ptx_targets(in, &count); count--;)
            to[count] = moved[to[count] - entry];
        if (i && moved[i] - moved[i - 1] == 2)
            in[-1] = (ptx_instr){.flow = PTX_BRANCH,
                                 .hidden = true,
                                 .target = moved[i],
                                 .line = in->line,
                                 .location = in->location,
                                 .spelling = "bra"};
    }
}

static void connect(graph *g, block *from, block *to)
{
    *PTX_PUSH(g->reader, from->next) = to;
    *PTX_PUSH(g->reader, to->previous) = from;
}

/* Every stretch up to an instruction with a flow is a block. Meanwhile `rank` holds its number. */
static graph build_graph(ptx_decoder *decoder)
{
    graph g = {.reader = &decoder->reader};
    ptx_instr *code = decoder->code.items;
    uint32_t entry = decoder->body.routine->entry, count;
    for (uint32_t i = entry; i < decoder->code.count; i++) {
        code[i].rank = g.count;
        g.count += code[i].flow != PTX_STRAIGHT;
    }
    g.blocks = t4_ptx_take(g.reader, g.reader->arena, g.count * sizeof(block));
    g.stack = t4_ptx_take(g.reader, g.reader->arena, (g.count + 1) * sizeof(block *));
    for (uint32_t i = entry, first = entry; i < decoder->code.count; i++) {
        if (!code[i].flow)
            continue;
        block *b = &g.blocks[code[i].rank];
        b->first = first;
        b->end = first = i + 1;
        if (!ends_block(&code[i]) || code[i].guard.type)
            connect(&g, b, b + 1);
        for (uint32_t *to = ptx_targets(&code[i], &count); count--;)
            connect(&g, b, &g.blocks[code[to[count]].rank]);
    }
    return g;
}

static void search(graph *g)
{
    uint32_t time = 0, height = 0;
    g->stack[height++] = g->blocks;
    g->blocks->entered = ++time;
    while (height) {
        block *b = g->stack[height - 1];
        if (b->explored == b->next.count) {
            b->left = ++time;
            height--;
            continue;
        }
        block *to = b->next.items[b->explored++];
        if (!to->entered) {
            to->entered = ++time;
            g->stack[height++] = to;
        }
    }
}

static bool descends_from(const block *b, const block *ancestor)
{
    return b->entered && ancestor->entered <= b->entered && b->left <= ancestor->left;
}

/* A loop's body is what reaches its header again. The header itself counts as outside. */
static void measure_depths(graph *g)
{
    uint32_t steps = 0;
    for (block *header = g->blocks; header < g->blocks + g->count && steps < WALK_LIMIT; header++) {
        uint32_t height = 0;
        g->stack[height++] = header;
        header->loop = header;
        while (height) {
            const block *b = g->stack[--height];
            for (uint32_t i = 0; i < b->previous.count; i++, steps++) {
                block *from = b->previous.items[i];
                if (from->loop == header || !descends_from(from, header))
                    continue;
                from->loop = header;
                from->depth++;
                g->stack[height++] = from;
            }
        }
    }
}

static bool goes_before(const block *a, const block *b)
{
    return a->depth != b->depth ? a->depth > b->depth : a < b;
}

/* The stack serves as a heap of the blocks whose forward predecessors all have their rank. */
static void push_ready(graph *g, uint32_t *size, block *b)
{
    uint32_t at = (*size)++;
    for (; at && goes_before(b, g->stack[(at - 1) / 2]); at = (at - 1) / 2)
        g->stack[at] = g->stack[(at - 1) / 2];
    g->stack[at] = b;
}

static block *pop_ready(graph *g, uint32_t *size)
{
    block *best = g->stack[0], *last = g->stack[--*size];
    uint32_t at = 0;
    for (uint32_t child; (child = 2 * at + 1) < *size; at = child) {
        child += child + 1 < *size && goes_before(g->stack[child + 1], g->stack[child]);
        if (goes_before(last, g->stack[child]))
            break;
        g->stack[at] = g->stack[child];
    }
    g->stack[at] = last;
    return best;
}

void t4_ptx_rank(ptx_decoder *decoder)
{
    branch_into_targets(decoder);
    graph g = build_graph(decoder);
    search(&g);
    measure_depths(&g);
    for (const block *b = g.blocks; b < g.blocks + g.count; b++)
        for (uint32_t i = 0; b->entered && i < b->next.count; i++)
            b->next.items[i]->waiting += !descends_from(b, b->next.items[i]);
    uint32_t ready = 0, rank = 0;
    push_ready(&g, &ready, g.blocks);
    while (ready) {
        const block *b = pop_ready(&g, &ready);
        for (uint32_t i = b->first; i < b->end; i++)
            decoder->code.items[i].rank = rank++;
        for (uint32_t i = 0; i < b->next.count; i++)
            if (!descends_from(b, b->next.items[i]) && !--b->next.items[i]->waiting)
                push_ready(&g, &ready, b->next.items[i]);
    }
}
