/* Scatter plots in SVG. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "cli/model/model.h"

enum {
    LEFT = 70,
    TOP = 40,
    WIDTH = 560,
    HEIGHT = 420,
    LEGEND = 210
};

/* Powers of ten. */
typedef struct axis {
    int low, high;
} axis;

static bool is_shown(double x, double y)
{
    return x > 0 && y > 0 && isfinite(x) && isfinite(y);
}

static void include(axis axes[2], double x, double y)
{
    for (int i = 0; i < 2 && is_shown(x, y); i++) {
        axes[i].low = (int)fmin(axes[i].low, floor(log10(i ? y : x)));
        axes[i].high = (int)fmax(axes[i].high, fmax(ceil(log10(i ? y : x)), axes[i].low + 1));
    }
}

static double across(const axis axes[2], double x)
{
    return LEFT + WIDTH * (log10(x) - axes[0].low) / (axes[0].high - axes[0].low);
}

static double down(const axis axes[2], double y)
{
    return TOP + HEIGHT * (axes[1].high - log10(y)) / (axes[1].high - axes[1].low);
}

static void put_text(FILE *out, const char *text)
{
    char safe[1024];
    for (const char *at = t4_escape(safe, sizeof safe, text); *at; at++)
        if (strchr("<>&\"'", *at))
            fprintf(out, "&#%d;", *at);
        else if (strncmp(at, "\xef\xbf", 2) == 0 && (uint8_t)at[2] >= 0xbe) /* not XML */
            at += 2;
        else
            fputc(*at, out);
}

static void put_label(FILE *out, double x, double y, const char *anchor, const char *text)
{
    fprintf(out, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">", x, y, anchor);
    put_text(out, text);
    fputs("</text>\n", out);
}

static void draw_grid(FILE *out, const axis axes[2])
{
    char text[32];
    for (int i = 0; i < 2; i++)
        for (int power = axes[i].low; power <= axes[i].high; power++) {
            double x = i ? LEFT : across(axes, pow(10, power)),
                   y = i ? down(axes, pow(10, power)) : TOP;
            fprintf(out, "<path d=\"M%.1f %.1f%c%d\" stroke=\"#ddd\"/>\n", x, y, i ? 'h' : 'v',
                    i ? WIDTH : HEIGHT);
            snprintf(text, sizeof text, "%g", pow(10, power));
            put_label(out, i ? x - 6 : x, i ? y + 4 : y + HEIGHT + 16, i ? "end" : "middle", text);
        }
}

static void draw(FILE *out, const cli_plot *plot, const axis axes[2])
{
    static const char *const colours[CLI_SERIES] = {"#0072b2", "#d55e00", "#009e73",
                                                    "#cc79a7", "#e69f00", "#999"};
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\" "
            "font-family=\"sans-serif\" font-size=\"12\">\n<rect width=\"100%%\" height=\"100%%\" "
            "fill=\"white\"/>\n",
            LEFT + WIDTH + LEGEND, TOP + HEIGHT + 50);
    put_label(out, LEFT, TOP - 16, "start", plot->title);
    put_label(out, LEFT + WIDTH / 2.0, TOP + HEIGHT + 38, "middle", plot->x_name);
    fputs("<g transform=\"rotate(-90)\">", out);
    put_label(out, -TOP - HEIGHT / 2.0, 16, "middle", plot->y_name);
    fputs("</g>\n", out);
    draw_grid(out, axes);
    for (const cli_line *line = plot->lines; line < plot->lines + plot->line_count; line++) {
        double x = across(axes, line->x[1]), y = down(axes, line->y[1]);
        fprintf(out, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"#333\"/>\n",
                across(axes, line->x[0]), down(axes, line->y[0]), x, y);
        put_label(out, x - 4, y - 5, "end", line->label);
    }
    for (const cli_point *point = plot->points + plot->point_count; point-- > plot->points;) {
        if (!is_shown(point->x, point->y))
            continue;
        fprintf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\" fill=\"%s\" opacity=\".8\"><title>",
                across(axes, point->x), down(axes, point->y), colours[point->series]);
        put_text(out, point->label);
        fputs("</title></circle>\n", out);
    }
    for (int i = 0, y = TOP + 10; i < CLI_SERIES; i++) {
        if (!plot->series[i])
            continue;
        fprintf(out, "<circle cx=\"%d\" cy=\"%d\" r=\"4\" fill=\"%s\"/>\n", LEFT + WIDTH + 20, y,
                colours[i]);
        put_label(out, LEFT + WIDTH + 30, y + 4, "start", plot->series[i]);
        y += 20;
    }
    fputs("</svg>\n", out);
}

t4_status cli_write_plot(const cli_plot *plot, const char *path, t4_error *error)
{
    axis axes[2] = {{400, -400}, {400, -400}};
    for (size_t i = 0; i < plot->point_count; i++)
        include(axes, plot->points[i].x, plot->points[i].y);
    for (size_t i = 0; i < 2 * plot->line_count; i++)
        include(axes, plot->lines[i / 2].x[i % 2], plot->lines[i / 2].y[i % 2]);
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return T4_NO_MEMORY(error, "a plot");
    draw(out, plot, axes);
    t4_status status = fclose(out) == 0 ? T4_OK : T4_NO_MEMORY(error, "a plot");
    if (status == T4_OK && path)
        status = t4_write_file(path, text, size, error);
    else if (status == T4_OK)
        fwrite(text, 1, size, stdout);
    free(text);
    return status;
}
