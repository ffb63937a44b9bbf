#include <stdlib.h>
#include <string.h>

#include "cli/model/model.h"

/* A spreadsheet would run a field that starts like a formula. */
static t4_status print_id(const char *id, t4_error *error)
{
    size_t size = 4 * strlen(id) + 1;
    char *safe = malloc(size);
    if (!safe)
        return T4_NO_MEMORY(error, "a row's id");
    t4_escape(safe, size, id);
    bool is_quoted = strpbrk(safe, ",;\"") != NULL;
    fputs(is_quoted ? "\"" : "", stdout);
    fputs(*safe && strchr("=+-@", *safe) ? "'" : "", stdout);
    for (const char *at = safe; *at; at++)
        *at == '"' ? fputs("\"\"", stdout) : putchar(*at);
    fputs(is_quoted ? "\"" : "", stdout);
    free(safe);
    return T4_OK;
}

static t4_status print_rows(const t4_model_table *table, bool with_range, t4_error *error)
{
    puts(with_range ? "id,predicted,low,high" : "id,predicted");
    for (size_t i = 0; i < table->count; i++) {
        const t4_model_row *row = &table->rows[i];
        const double figures[] = {row->predicted, row->low, row->high};
        T4_TRY(print_id(row->id, error));
        for (int j = 0; j < (with_range ? 3 : 1); j++)
            isnan(figures[j]) ? putchar(',') : printf(",%.6g", figures[j]);
        putchar('\n');
        if (*row->reason)
            cli_warn("%s is left empty: %s", row->id, row->reason);
    }
    return T4_OK;
}

int cli_model_predict(int argc, char **argv)
{
    const char *device = "t4";
    bool with_range = false;
    const cli_option options[] = {
        {"--range", .help = "add low and high, where a row gives only a cap on length",
         .flag = &with_range},
        CLI_DEVICE_OPTION(&device)};
    cli_parse(&(cli_syntax){"t4 model predict FILE.csv [OPTION...]",
                            "Reads the columns id, quantity, workload, params and unit, and prints "
                            "id,predicted\nin each row's unit. A row that cannot be modelled is "
                            "left empty, with the reason\non standard error.",
                            options, T4_COUNT(options), .min_operands = 1, .max_operands = 1},
              argc, argv);
    t4_error error;
    t4_profile profile;
    t4_model_table table = {0};
    t4_status status = t4_profile_load(device, &profile, &error);
    if (status == T4_OK)
        status = t4_model_read_csv(argv[0], &profile, false, &table, &error);
    if (status == T4_OK)
        status = print_rows(&table, with_range, &error);
    t4_model_table_free(&table);
    return cli_finish(status, &error);
}
