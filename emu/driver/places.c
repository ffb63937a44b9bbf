/* Where in the program a call was made. Only a report pays for turning that into names. */
#include <dlfcn.h>
#include <execinfo.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <unistd.h>
#include <unwind.h>

#include "base/text.h"
#include "base/util.h"
#include "emu/driver/driver.h"

enum {
    LINE_BYTES = 1024
};

_Thread_local char t4_drv_script[DRV_SHOWN_FRAMES][DRV_SCRIPT_BYTES];

void t4_drv_here(drv_place *place)
{
    *place = (drv_place){0};
    memcpy(place->script, t4_drv_script, sizeof place->script);
    if (!*place->script[0])
        backtrace(place->frames, T4_COUNT(place->frames));
}

uint64_t t4_drv_hash_place(const drv_place *place)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < T4_COUNT(place->frames); i++)
        hash = hash * 1000003 + (uintptr_t)place->frames[i];
    for (int i = 0; i < DRV_SHOWN_FRAMES; i++)
        for (const char *at = place->script[i]; *at; at++)
            hash = hash * 1000003 + *at;
    return hash;
}

/* Our own libraries, the C library, and the host's stub of a kernel. */
static bool is_plumbing(void *frame, const char *object)
{
    static const char *const names[] = {"/libt4driver.so", "/libcudart.so", "/libcuda.so",
                                        "/libc.so"};
    for (size_t i = 0; i < T4_COUNT(names); i++)
        if (strstr(object, names[i]))
            return true;
    return t4_drv_find(DRV_KERNEL, _Unwind_FindEnclosingFunction(frame));
}

static bool is_toolkits(const char *function)
{
    return strstr(function, "__device_stub_") || !strncmp(function, "__cuda", 6) ||
           !strncmp(function, "cudaError cuda", 14) || !strncmp(function, "cudaMalloc", 10) ||
           !strcmp(function, "_start");
}

static bool read_line(FILE *from, char line[LINE_BYTES])
{
    char raw[LINE_BYTES];
    if (!from || !fgets(raw, sizeof raw, from))
        return false;
    for (int c = strchr(raw, '\n') ? '\n' : 0; c != '\n' && c != EOF;)
        c = getc(from);
    raw[strcspn(raw, "\n")] = 0;
    t4_escape(line, LINE_BYTES, raw);
    return true;
}

static void say_frame(FILE *to, const char *verb, int *shown, const char *line,
                      const char *function)
{
    fprintf(to, "%s %s %s%s%.200s\n", *shown ? "     " : verb, *shown ? "called from" : "at", line,
            *function ? ", in " : "", function);
    ++*shown;
}

/* binutils' addr2line gives the function and, after -g, the line. Without it the address stands. */
static void say_frames(FILE *to, const char *verb, int *shown, const char *object,
                       uintptr_t address)
{
    char command[PATH_MAX + 80], function[LINE_BYTES], line[LINE_BYTES], bare[LINE_BYTES];
    const char *slash = strrchr(object, '/');
    snprintf(bare, sizeof bare, "%.900s+0x%zx", slash ? slash + 1 : object, address);
    snprintf(command, sizeof command, "addr2line -Cfi -e '%s' 0x%zx 2>/dev/null", object, address);
    FILE *answer = strchr(object, '\'') ? NULL : popen(command, "re"); // NOLINT(cert-env33-c)
    bool named = false;
    while (read_line(answer, function) && read_line(answer, line)) {
        named = true;
        char *remark = strstr(line, " (discriminator");
        if (remark)
            *remark = 0;
        bool has_line = !strchr(line, '?') && !strstr(line, ".cudafe1.");
        if (!is_toolkits(function) && *shown < DRV_SHOWN_FRAMES)
            say_frame(to, verb, shown, has_line ? line : bare, *function == '?' ? "" : function);
    }
    if (answer)
        pclose(answer);
    if (!named)
        say_frame(to, verb, shown, bare, "");
}

void t4_drv_say_place(FILE *to, const char *verb, const drv_place *place)
{
    int shown = 0;
    char program[PATH_MAX] = "";
    while (shown < DRV_SHOWN_FRAMES && *place->script[shown])
        say_frame(to, verb, &shown, place->script[shown], "");
    for (size_t i = 0; i < T4_COUNT(place->frames) && place->frames[i] && shown < DRV_SHOWN_FRAMES;
         i++) {
        Dl_info info;
        struct link_map *map;
        if (!dladdr1(place->frames[i], &info, (void **)&map, RTLD_DL_LINKMAP) ||
            is_plumbing(place->frames[i], map->l_name))
            continue;
        /* A return address may belong to the next line. */
        if (*map->l_name || readlink("/proc/self/exe", program, sizeof program - 1) > 0)
            say_frames(to, verb, &shown, *map->l_name ? map->l_name : program,
                       (uintptr_t)place->frames[i] - 1 - map->l_addr);
    }
}
