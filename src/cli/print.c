/* Printing. Names come from strangers' files, so every line is made printable first. */
#include "cli/cli.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((format(printf, 2, 0))) static void put_line(FILE *stream, const char *format, va_list arguments) {
    Arena arena = {0};
    char *line;
    if (vasprintf(&line, format, arguments) < 0) abort();
    fprintf(stream, "%s\n", text_printable(&arena, line));
    free(line);
    arena_free(&arena);
}

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    put_line(stdout, format, arguments);
    va_end(arguments);
}

void say_plain(const char *line) {
    say("%s", line);
}

void say_aside(const char *line) {
    Arena arena = {0};
    fprintf(stderr, "%s\n", text_printable(&arena, line));
    arena_free(&arena);
}

void remark(const char *kind, const char *format, ...) {
    bool colour = isatty(STDERR_FILENO) && !getenv("NO_COLOR");
    fflush(stdout);
    show_progress(NULL);
    fprintf(stderr, "bf16rewrite: %s%s:%s ",
            !colour        ? ""
            : *kind == 'e' ? "\033[1;31m"
            : *kind == 'w' ? "\033[1;33m"
                           : "\033[1m",
            kind, colour ? "\033[0m" : "");
    va_list arguments;
    va_start(arguments, format);
    put_line(stderr, format, arguments);
    va_end(arguments);
}

void show_progress(const char *text) {
    if (isatty(STDERR_FILENO)) fprintf(stderr, "\r\033[K%s", text ? text : "");
}

void say_json(json_t *json) {
    json_dumpf(json, stdout, JSON_INDENT(1) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(json);
}

void say_metrics(const MetricsList *list) {
    int width = (int)strlen("output");
    for (int i = 0; i < list->count; i++) width = MAX(width, (int)strlen(list->items[i].name));
    say("%-*s  %11s  %13s  %9s  %6s  %5s  %5s", width, "output", "relative L2", "largest error", "cosine", "top-1",
        "NaN", "inf");
    for (int i = 0; i < list->count; i++) {
        const Metrics *metrics = &list->items[i];
        char top1[16] = "-";
        if (!isnan(metrics_top1(metrics))) snprintf(top1, sizeof top1, "%.1f%%", 100 * metrics_top1(metrics));
        say("%-*s  %11.2e  %13.2e  %9.7f  %6s  %5" PRId64 "  %5" PRId64, width, metrics->name, metrics_error(metrics),
            metrics->largest_error, metrics_cosine(metrics), top1, metrics->nans, metrics->infinities);
    }
}
