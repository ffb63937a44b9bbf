/* The top level of a PTX file. */
#include "emu/ptx/module.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/util.h"

/* header = ".version" major.minor ".target" name {"," name} [".address_size" 64] */
static void header(ptx_reader *reader, t4_emu_module *module)
{
    if (!ptx_accept(reader, ".version"))
        t4_ptx_expected(reader, "'.version', with which PTX starts");
    const char *digits = reader->token.text;
    if (reader->token.kind != PTX_NUMERAL || reader->token.length != 3 || digits[1] != '.' ||
        digits[2] < '0' || digits[2] > '9')
        t4_ptx_expected(reader, "a version such as 7.8");
    module->version = 10 * (digits[0] - '0') + digits[2] - '0';
    t4_ptx_advance(reader);

    ptx_token directive = reader->token;
    t4_ptx_expect(reader, ".target");
    do {
        ptx_token name = t4_ptx_expect_name(reader, "a target such as sm_75");
        if (strncmp(name.text, "sm_", 3) == 0 || strncmp(name.text, "compute_", 8) == 0) {
            unsigned long target = strtoul(strchr(name.text, '_') + 1, NULL, 10);
            if (target > EMU_TARGET)
                t4_ptx_fail(reader, name, "a T4 cannot run PTX for %.*s; compile with -arch=sm_75",
                            PTX_SHOW(name));
            module->target = target;
        } else if (ptx_spells(name, "debug")) {
            module->is_debug = true;
        } else if (strncmp(name.text, "texmode_", 8) != 0) {
            t4_ptx_fail(reader, name, "unknown target '%.*s'", PTX_SHOW(name));
        }
    } while (ptx_accept(reader, ","));
    if (!module->target)
        t4_ptx_fail(reader, directive, ".target must name an architecture such as sm_75");
    if (ptx_accept(reader, ".address_size") && !ptx_accept(reader, "64"))
        t4_ptx_expected(reader, "64, the only address size that CUDA 11 and later run");
}

/* file = ".file" number string ["," time "," size] */
static void file_directive(ptx_reader *reader, t4_emu_module *module)
{
    uint64_t number = t4_ptx_count(reader, "a file number", UINT32_MAX);
    ptx_token path = reader->token;
    if (path.kind != PTX_STRING)
        t4_ptx_expected(reader, "a file name in quotes");
    /* clang may give the folder first. */
    while (reader->token.kind == PTX_STRING)
        path = t4_ptx_advance(reader);
    while (ptx_accept(reader, ","))
        t4_ptx_integer(reader);
    path.text++;
    path.length -= 2;
    t4_ptx_put(reader, &module->files, number, "", 0, t4_ptx_keep(reader, &module->arena, path));
}

static ptx_symbol *enter(ptx_reader *reader, t4_emu_module *module, ptx_symbol symbol)
{
    ptx_symbol *kept = t4_ptx_take(reader, &module->arena, sizeof *kept);
    *kept = symbol;
    t4_ptx_put(reader, &module->symbols, 0, symbol.name.text, symbol.name.length, kept);
    return kept;
}

static _Noreturn void defined_twice(ptx_reader *reader, ptx_token name, const ptx_symbol *earlier)
{
    t4_ptx_fail(reader, name, "'%.*s' is already defined on line %u", PTX_SHOW(name),
                earlier->name.line);
}

/* variables = declaration declarator ["=" initialiser] {"," ...} ";" */
static void variables(ptx_reader *reader, t4_emu_module *module, bool external)
{
    ptx_token start = reader->token;
    ptx_symbol common = t4_ptx_declaration(reader);
    if (common.space != PTX_GLOBAL && common.space != PTX_CONST && common.space != PTX_SHARED)
        t4_ptx_fail(reader, start, "a %.*s variable must be inside a function", PTX_SHOW(start));
    common.external = external;
    do {
        ptx_symbol read = common;
        t4_ptx_declarator(reader, &read);
        const ptx_symbol *earlier =
            t4_ptx_find(&module->symbols, 0, read.name.text, read.name.length);
        if (earlier && external)
            continue;
        if (earlier && !earlier->external)
            defined_twice(reader, read.name, earlier);
        ptx_symbol *symbol = enter(reader, module, read);
        if (symbol->kind == PTX_TEXTURE && ptx_accept(reader, "="))
            t4_ptx_skip_braces(reader);
        else if (symbol->kind != PTX_TEXTURE && symbol->space != PTX_SHARED && !external)
            t4_ptx_define(reader, module, symbol);
    } while (ptx_accept(reader, ","));
    t4_ptx_expect(reader, ";");
}

/* params = "(" [declaration declarator {"," declaration declarator}] ")" */
static void params(ptx_reader *reader, ptx_function *function)
{
    if (!ptx_accept(reader, "(") || ptx_accept(reader, ")"))
        return;
    do {
        ptx_symbol param = t4_ptx_declaration(reader);
        t4_ptx_declarator(reader, &param);
        if (param.space == PTX_PARAM) {
            param.in_frame = !function->is_kernel;
            param.address = t4_round_up(function->param_bytes, param.align);
            int limit = function->is_kernel ? EMU_PARAM_BYTES : EMU_LOCAL_BYTES;
            if (param.address + param.size > (uint64_t)limit)
                t4_ptx_fail(reader, param.name, "parameters can take at most %d bytes", limit);
            function->param_bytes = param.address + param.size;
        } else if (param.space != PTX_REG || function->is_kernel || param.range) {
            t4_ptx_fail(reader, param.name, "'%.*s' must be a .param", PTX_SHOW(param.name));
        }
        /* A vector register is passed as its components, and the first has the name. */
        uint32_t count = param.space == PTX_REG ? param.vector : 1;
        param.size /= count;
        for (; count--; param.name.length = 0)
            *PTX_PUSH(reader, function->params) = param;
    } while (ptx_accept(reader, ","));
    t4_ptx_expect(reader, ")");
}

static uint32_t block_shape(ptx_reader *reader, uint32_t shape[3])
{
    shape[0] = shape[1] = shape[2] = 1;
    int axis = 0;
    do
        shape[axis] = t4_ptx_count(reader, "a block's extent", T4_BLOCK_THREADS);
    while (++axis < 3 && ptx_accept(reader, ","));
    return t4_min(shape[0] * shape[1] * shape[2], T4_BLOCK_THREADS);
}

static void pragma(ptx_reader *reader)
{
    while (reader->token.kind == PTX_STRING || ptx_sees(reader, ","))
        t4_ptx_advance(reader);
    t4_ptx_expect(reader, ";");
}

static void tuning_directives(ptx_reader *reader, t4_emu_kernel *kernel)
{
    uint32_t shape[3];
    kernel->max_threads = T4_BLOCK_THREADS;
    for (;;) {
        if (ptx_accept(reader, ".maxntid"))
            kernel->max_threads = block_shape(reader, shape);
        else if (ptx_accept(reader, ".reqntid"))
            kernel->max_threads = block_shape(reader, kernel->required_block);
        else if (ptx_accept(reader, ".minnctapersm") || ptx_accept(reader, ".maxnctapersm"))
            kernel->min_blocks_per_sm = t4_ptx_count(reader, "a count of blocks", UINT32_MAX);
        else if (ptx_accept(reader, ".maxnreg"))
            kernel->max_registers = t4_ptx_count(reader, "a count of registers", UINT32_MAX);
        else if (ptx_accept(reader, ".pragma"))
            pragma(reader);
        else if (!ptx_accept(reader, ".noreturn"))
            return;
    }
}

static ptx_function *function_named(ptx_reader *reader, t4_emu_module *module, ptx_token name,
                                    bool defining)
{
    ptx_symbol *symbol = t4_ptx_find(&module->symbols, 0, name.text, name.length);
    if (symbol && (!symbol->function || (defining && symbol->function->has_body)))
        defined_twice(reader, name, symbol);
    if (symbol)
        return symbol->function;
    ptx_function *function = t4_ptx_take(reader, &module->arena, sizeof *function);
    function->name = t4_ptx_keep(reader, &module->arena, name);
    function->number = module->functions.count;
    *PTX_PUSH(reader, module->functions) = function;
    enter(reader, module, (ptx_symbol){.kind = PTX_FUNCTION, .name = name, .function = function});
    return function;
}

/* function = (".entry" | ".func" [params]) name [params] {tuning} (";" | "{" ... "}") */
static void function(ptx_reader *reader, t4_emu_module *module)
{
    ptx_function read = {.is_kernel = ptx_spells(t4_ptx_advance(reader), ".entry")};
    if (!read.is_kernel)
        params(reader, &read);
    read.result_count = read.params.count;
    ptx_token name = t4_ptx_expect_name(reader, "the function's name");
    params(reader, &read);
    tuning_directives(reader, &read.description);
    read.body = reader->token;
    read.has_body = !ptx_accept(reader, ";");
    if (read.has_body)
        t4_ptx_skip_braces(reader);

    ptx_function *kept = function_named(reader, module, name, read.has_body);
    if (kept->has_body)
        return;
    read.name = kept->name;
    read.number = kept->number;
    *kept = read;
    if (read.is_kernel && read.has_body)
        *PTX_PUSH(reader, module->kernels) = kept;
}

/* alias = ".alias" name "," name ";" */
static void alias(ptx_reader *reader, t4_emu_module *module)
{
    ptx_symbol *pair[2];
    for (int i = 0; i < 2; i++) {
        ptx_token name = t4_ptx_expect_name(reader, "a function");
        pair[i] = t4_ptx_find(&module->symbols, 0, name.text, name.length);
        if (!pair[i] || !pair[i]->function)
            t4_ptx_fail(reader, name, "'%.*s' is not a function declared above", PTX_SHOW(name));
        t4_ptx_expect(reader, i ? ";" : ",");
    }
    pair[0]->function = pair[1]->function;
}

static void top_level(ptx_reader *reader, t4_emu_module *module)
{
    bool external = ptx_accept(reader, ".extern");
    if (ptx_sees(reader, ".visible") || ptx_sees(reader, ".weak") || ptx_sees(reader, ".common"))
        t4_ptx_advance(reader);
    ptx_space space;
    if (ptx_sees(reader, ".entry") || ptx_sees(reader, ".func")) {
        function(reader, module);
    } else if (t4_ptx_sees_space(reader, &space)) {
        variables(reader, module, external);
    } else if (ptx_accept(reader, ".file")) {
        file_directive(reader, module);
    } else if (ptx_accept(reader, ".section")) {
        t4_ptx_advance(reader);
        t4_ptx_skip_braces(reader);
    } else if (ptx_accept(reader, ".alias")) {
        alias(reader, module);
    } else if (ptx_accept(reader, ".pragma")) {
        pragma(reader);
    } else if (ptx_sees(reader, "@") || ptx_sees(reader, ".loc")) {
        t4_ptx_skip_line(reader, reader->token.line);
    } else if (ptx_sees(reader, ".tex")) {
        t4_ptx_fail(reader, reader->token, "textures are not emulated");
    } else {
        t4_ptx_expected(reader, "a kernel, function or variable");
    }
}

static void whole_file(ptx_reader *reader, t4_emu_module *module, ptx_token file)
{
    module->name = t4_ptx_keep(reader, &module->arena,
                               (ptx_token){.text = reader->name, .length = strlen(reader->name)});
    reader->text = module->text = t4_ptx_keep(reader, &module->arena, file);
    reader->token = (ptx_token){.text = module->text, .line = 1};
    t4_ptx_advance(reader);
    header(reader, module);
    while (reader->token.kind != PTX_END)
        top_level(reader, module);
    if (reader->token.text != module->text + file.length)
        t4_ptx_fail(reader, reader->token, "byte 0x00 has no place in PTX");
}

static t4_status read_or_escape(ptx_reader *reader, t4_emu_module *module, const ptx_token *file)
{
    if (!setjmp(reader->escape))
        whole_file(reader, module, *file);
    return reader->status;
}

t4_status t4_ptx_read_module(t4_emu_module *module, const char *name, const char *text, size_t size,
                             t4_error *error)
{
    while (size && !text[size - 1])
        size--;
    if (size > EMU_MAX_TEXT_BYTES)
        return T4_BAD_INPUT(error, "%s: PTX can be at most 1 GiB long", name);
    ptx_reader reader = {.name = name, .arena = &module->arena, .error = error};
    return read_or_escape(&reader, module, &(ptx_token){.text = size ? text : "", .length = size});
}

void t4_ptx_release_module(t4_emu_module *module)
{
    for (uint32_t i = module->allocations.count; i--;)
        if (module->allocations.items[i])
            t4_memory_free(module->memory, module->allocations.items[i]);
    t4_arena_release(&module->arena);
}
