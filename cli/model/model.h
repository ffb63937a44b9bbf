/* The subcommands of `t4 model`, and what they share. */
#ifndef T4_CLI_MODEL_MODEL_H
#define T4_CLI_MODEL_MODEL_H

#include <jansson.h>
#include <math.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/cli.h"
#include "t4twin/model.h"

int cli_model_vram(int argc, char **argv);
int cli_model_time(int argc, char **argv);
int cli_model_launch(int argc, char **argv);
int cli_model_occupancy(int argc, char **argv);
int cli_model_roofline(int argc, char **argv);
int cli_model_predict(int argc, char **argv);
int cli_model_check(int argc, char **argv);

#define CLI_DEVICE_OPTION(into)                                                                    \
    {                                                                                              \
        "--device", "NAME|FILE", "t4, l4, a100, h100, h200, or the file of `t4 probe`",            \
            .value = (into)                                                                        \
    }
#define CLI_JSON_OPTION(into)                                                                      \
    {                                                                                              \
        "--json", .help = "print JSON instead of a table", .flag = (into)                          \
    }

/* Leaves the size as it is if the text is NULL. */
t4_status cli_model_size(const char *option, const char *text, int64_t *size, t4_error *error);

/* Prints the object with its version, and releases it. */
t4_status cli_model_print_json(json_t *object, t4_error *error);

/* Null for NaN. */
json_t *cli_model_real(double value);

/* Plots with two logarithmic axes. */
typedef struct cli_point {
    double x, y;
    int series;
    const char *label;
} cli_point;

typedef struct cli_line {
    double x[2], y[2];
    const char *label;
} cli_line;

enum {
    CLI_SERIES = 6
};

typedef struct cli_plot {
    const char *title, *x_name, *y_name;
    const char *series[CLI_SERIES];
    const cli_point *points; /* those that are not positive are left out */
    size_t point_count;
    const cli_line *lines;
    size_t line_count;
} cli_plot;

/* To standard output if the path is NULL. */
t4_status cli_write_plot(const cli_plot *plot, const char *path, t4_error *error);

#endif
