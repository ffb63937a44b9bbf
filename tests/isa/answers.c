#include "tests/isa/answers.h"

#include <stdlib.h>

#include "tests/support/test.h"

answers answers_open(const char *path)
{
    FILE *file = fopen(path, "r");
    ck_assert_msg(file != NULL, "cannot open %s", path);
    return (answers){path, file, 0};
}

const char *answers_path(const char *name)
{
    answers rows = answers_open(test_format("kat/isa/%s.txt", name));
    char line[64] = "";
    ck_assert_ptr_nonnull(fgets(line, sizeof line, rows.file));
    fclose(rows.file);
    ck_assert_str_eq(line, "# t4twin instruction answers, format 1\n");
    return rows.path;
}

bool answers_next(answers *rows, uint32_t *words, int count)
{
    char line[512];
    while (fgets(line, sizeof line, rows->file)) {
        rows->line++;
        line[strcspn(line, "#\n")] = 0;
        char *next = line + strspn(line, " ");
        if (!*next)
            continue;
        for (int i = 0; i < count; i++) {
            char *start = next;
            words[i] = strtoul(start, &next, 16);
            if (next == start)
                ck_abort_msg("%s:%d: fewer than %d words", rows->path, rows->line, count);
        }
        if (next[strspn(next, " ")])
            ck_abort_msg("%s:%d: more than %d words", rows->path, rows->line, count);
        return true;
    }
    fclose(rows->file);
    return false;
}
