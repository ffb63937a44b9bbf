/* PTX text into tokens, and errors that point at one. */
#include <stdio.h>

#include "base/error.h"
#include "base/util.h"
#include "emu/ptx/reader.h"

enum {
    QUOTE_REACH = 100 /* characters of the line that an error shows on each side */
};

void t4_ptx_fail(ptx_reader *reader, ptx_token at, const char *format, ...)
{
    char what[900], quoted[2 * QUOTE_REACH + 1], marks[2 * QUOTE_REACH + 2];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);

    const char *start = at.text;
    while (start > reader->text && start[-1] != '\n')
        start--;
    long column = at.text - start + 1;
    start += t4_max(strspn(start, " \t"), column - 1 - QUOTE_REACH);
    start = start < at.text ? start : at.text;
    size_t before = at.text - start;
    size_t length = before + t4_min(strcspn(at.text, "\r\n"), QUOTE_REACH);
    size_t marked = t4_max(before + 1, t4_min(before + at.length, length));
    for (size_t i = 0; i < length; i++)
        quoted[i] = start[i] == '\t' ? ' ' : start[i];
    for (size_t i = 0; i < marked; i++)
        marks[i] = i < before ? ' ' : i == before ? '^' : '~';
    quoted[length] = marks[marked] = '\0';

    if (length)
        t4_error_set(reader->error, T4_ERR_INPUT, "%s:%u:%ld: error: %s\n    %s\n    %s",
                     reader->name, at.line, column, what, quoted, marks);
    else
        t4_error_set(reader->error, T4_ERR_INPUT, "%s:%u:%ld: error: %s", reader->name, at.line,
                     column, what);
    reader->status = T4_ERR_INPUT;
    longjmp(reader->escape, 1);
}

void t4_ptx_expected(ptx_reader *reader, const char *what)
{
    if (reader->token.kind == PTX_END)
        t4_ptx_fail(reader, reader->token, "expected %s, but the file ends", what);
    t4_ptx_fail(reader, reader->token, "expected %s, not '%.*s'", what, PTX_SHOW(reader->token));
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_name_part(char c)
{
    return ((c | 32) >= 'a' && (c | 32) <= 'z') || is_digit(c) || c == '_' || c == '$';
}

static const char *skip_blanks(ptx_reader *reader, const char *at, uint32_t *line)
{
    for (;;) {
        if (*at == ' ' || (*at >= '\t' && *at <= '\r')) {
            *line += *at++ == '\n';
        } else if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            ptx_token opening = {PTX_MARK, at, 2, *line};
            for (at += 2; at[0] != '*' || at[1] != '/'; at++) {
                if (!*at)
                    t4_ptx_fail(reader, opening, "this comment never ends");
                *line += *at == '\n';
            }
            at += 2;
        } else {
            return at;
        }
    }
}

static const char *end_of_string(ptx_reader *reader, const char *start, uint32_t line)
{
    const char *at = start + 1;
    for (; *at != '"'; at++) {
        at += *at == '\\';
        if (!*at || *at == '\n')
            t4_ptx_fail(reader, (ptx_token){PTX_STRING, start, 1, line}, "this string never ends");
    }
    return at + 1;
}

static const char *end_of_numeral(const char *at)
{
    bool decimal = at[0] != '0' || !at[1] || !strchr("xXfFdDbB", at[1]);
    while (is_name_part(*at) || *at == '.' ||
           (decimal && (*at == '+' || *at == '-') && (at[-1] | 32) == 'e'))
        at++;
    return at;
}

static const char *end_of_name(const char *at, bool dotted)
{
    for (at++;; at += 2) {
        while (is_name_part(*at))
            at++;
        if (!dotted || at[0] != ':' || at[1] != ':')
            return at;
    }
}

static const char *end_of_mark(ptx_reader *reader, const char *at, uint32_t line)
{
    if (*at == '#')
        t4_ptx_fail(reader, (ptx_token){PTX_MARK, at, 1, line},
                    "this needs the C preprocessor; run cpp -P on the file first");
    if (!strchr(",;[]{}()+-@!|<>=:*/%&^~?", *at))
        t4_ptx_fail(reader, (ptx_token){PTX_MARK, at, 1, line}, "byte 0x%02x has no place in PTX",
                    (uint8_t)*at);
    bool doubled = at[1] == at[0] && strchr("<>&|", *at);
    return at + (doubled || (at[1] == '=' && strchr("<>=!", *at)) ? 2 : 1);
}

static void scan(ptx_reader *reader, const char *at, uint32_t line)
{
    at = skip_blanks(reader, at, &line);
    ptx_token_kind kind = PTX_END;
    const char *end = at;
    if (is_digit(*at) || (*at == '.' && is_digit(at[1]) && at[2] != 'd')) {
        kind = PTX_NUMERAL;
        end = end_of_numeral(at);
    } else if (is_name_part(*at) || ((*at == '%' || *at == '.') && is_name_part(at[1]))) {
        kind = *at == '.' ? PTX_DOTTED : PTX_NAME;
        end = end_of_name(at, *at == '.');
    } else if (*at == '"') {
        kind = PTX_STRING;
        end = end_of_string(reader, at, line);
    } else if (*at) {
        kind = PTX_MARK;
        end = end_of_mark(reader, at, line);
    }
    reader->token = (ptx_token){kind, at, (uint32_t)(end - at), line};
}

ptx_token t4_ptx_advance(ptx_reader *reader)
{
    ptx_token passed = reader->token;
    scan(reader, passed.text + passed.length, passed.line);
    return passed;
}

ptx_token t4_ptx_expect_name(ptx_reader *reader, const char *what)
{
    if (reader->token.kind != PTX_NAME)
        t4_ptx_expected(reader, what);
    return t4_ptx_advance(reader);
}

void t4_ptx_expect(ptx_reader *reader, const char *text)
{
    if (ptx_accept(reader, text))
        return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", text);
    t4_ptx_expected(reader, quoted);
}

void t4_ptx_skip_braces(ptx_reader *reader)
{
    if (!ptx_sees(reader, "{"))
        t4_ptx_expected(reader, "'{'");
    const char *at = reader->token.text + 1;
    uint32_t line = reader->token.line;
    for (size_t depth = 1; depth;) {
        at += strcspn(at, "{}\n/\"");
        if (!*at)
            t4_ptx_fail(reader, reader->token, "the file ends before this '{' is closed");
        if (*at == '"') {
            at = end_of_string(reader, at, line);
        } else if (*at == '/' && (at[1] == '/' || at[1] == '*')) {
            at = skip_blanks(reader, at, &line);
        } else {
            depth += (*at == '{') - (*at == '}');
            line += *at++ == '\n';
        }
    }
    scan(reader, at, line);
}

void t4_ptx_skip_line(ptx_reader *reader, uint32_t line)
{
    while (reader->token.line == line && reader->token.kind != PTX_END)
        t4_ptx_advance(reader);
}

void t4_ptx_descend(ptx_reader *reader)
{
    if (++reader->depth > EMU_MAX_NESTING)
        t4_ptx_fail(reader, reader->token, "nested more than %d deep", EMU_MAX_NESTING);
}

void t4_ptx_ascend(ptx_reader *reader)
{
    reader->depth--;
}
