/* Printing results, remarks and progress. */
#include "cli/cli.h"

#include <stdarg.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A line on standard error that the next replaces, if that is a terminal. */
static void show_status(const char *text) {
    if (isatty(STDERR_FILENO)) fprintf(stderr, "\r\033[K%s", text);
}

__attribute__((format(printf, 2, 0))) static void remark(RemarkKind kind, const char *format, va_list arguments) {
    static const struct {
        const char *word, *colour;
    } kinds[] = {
        [REMARK_NOTE] = {"note", "\033[1m"},
        [REMARK_WARNING] = {"warning", "\033[1;33m"},
        [REMARK_ERROR] = {"error", "\033[1;31m"},
    };
    char *line;
    if (vasprintf(&line, format, arguments) < 0) abort();
    char *printable = bf16r_printable(line);

    fflush(stdout);
    show_status("");
    if (isatty(STDERR_FILENO) && !getenv("NO_COLOR"))
        fprintf(stderr, "bf16rewrite: %s%s:\033[0m %s\n", kinds[kind].colour, kinds[kind].word, printable);
    else
        fprintf(stderr, "bf16rewrite: %s: %s\n", kinds[kind].word, printable);
    bf16r_free(printable);
    free(line);
}

void print_remark(RemarkKind kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    remark(kind, format, arguments);
    va_end(arguments);
}

bool cli_fail(Cli *cli, ExitStatus status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    remark(REMARK_ERROR, format, arguments);
    va_end(arguments);
    cli->status = status;
    return false;
}

bool cli_check(Cli *cli, bf16r_error *error) {
    if (!error) return true;
    cli_fail(cli, bf16r_error_cause(error) == BF16R_USAGE ? EXIT_USAGE : EXIT_BAD_FILE, "%s",
             bf16r_error_message(error));
    bf16r_error_free(error);
    return false;
}

bool print_text(Cli *cli, bf16r_error *error, char **text) {
    if (!cli_check(cli, error)) return false;
    fputs(*text, stdout);
    bf16r_free(*text);
    return true;
}

void print_report(const Cli *cli, const char *format) {
    show_status("");
    if (format) fputs(bf16r_report_text(cli->report, format), stdout);

    int is_warning;
    for (size_t i = 0; bf16r_report_remark(cli->report, i, &is_warning); i++)
        print_remark(is_warning ? REMARK_WARNING : REMARK_NOTE, "%s", bf16r_report_remark(cli->report, i, NULL));
}

const char *print_format(const Cli *cli) {
    return options_value(cli, "json") ? "json" : "text";
}

/* ", 3 min left", or nothing while that cannot be told. */
static void print_time_left(double spent, double done) {
    if (done <= 0 || spent < 1) return;
    double left = spent * (1 - done) / done;
    if (left < 90)
        fprintf(stderr, ", %.0f s left", left);
    else
        fprintf(stderr, ", %.0f min left", left / 60);
}

/* A terminal gets a bar, as often as anyone can read it. A log gets a line now and then. */
static void draw_status(Cli *cli, const char *text, double done) {
    static const char bar[] = "####################";
    enum { WIDTH = sizeof bar - 1 };
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
    bool terminal = isatty(STDERR_FILENO);
    if (!cli->last_drawn) cli->last_drawn = cli->activity_started = now;
    if (done <= 0 || done < cli->last_done) cli->activity_started = now;
    cli->last_done = done;
    if (now - cli->last_drawn < (terminal ? 0.1 : 10)) return;

    cli->last_drawn = now;
    show_status(text);
    if (!terminal) fprintf(stderr, "bf16rewrite: %s", text);
    if (done >= 0 && terminal) fprintf(stderr, " [%-*.*s]", WIDTH, (int)(WIDTH * done), bar);
    if (done >= 0 && !terminal) fprintf(stderr, ", %.0f%%", 100 * done);
    print_time_left(now - cli->activity_started, done);
    if (!terminal) fputc('\n', stderr);
}

int print_progress(void *argument, bf16r_event event, const char *text, double done) {
    Cli *cli = argument;
    if (event == BF16R_STATUS) {
        draw_status(cli, text, done);
        return 0;
    }

    /* With --json, standard output holds that alone. */
    bool is_reserved = options_value(cli, "json");
    show_status("");
    if (event == BF16R_PLAN) {
        fprintf(is_reserved ? stderr : stdout, "%s\n", text);
        return 0;
    }
    cli->milestones++;
    if (!is_reserved) puts(text);
    fflush(stdout);
    return 0;
}
