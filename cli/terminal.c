/* What the command prints: errors, notes and the progress bar to stderr, JSON lines to stdout. */
#include "cli.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 24 };

static bool is_quiet;
static bool bar_is_showing;

void set_quiet(bool quiet)
{
    is_quiet = quiet;
}

void clear_progress(void)
{
    if (bar_is_showing)
        fputs("\r\033[K", stderr);
    bar_is_showing = false;
}

void show_progress(const char *label, double done, double total, const char *detail)
{
    static double last_drawn;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    if (is_quiet || total <= 0 || (bar_is_showing && seconds - last_drawn < 0.1) ||
        !isatty(STDERR_FILENO))
        return;
    last_drawn = seconds;
    double share = fmin(done / total, 1);
    int filled = (int)(BAR_WIDTH * share);
    fprintf(stderr, "\r\033[K%s [%.*s%*s] %3.0f%% %s", label, filled, "########################",
            BAR_WIDTH - filled, "", 100 * share, detail);
    bar_is_showing = true;
}

static char plain(char letter)
{
    return (char)((unsigned char)letter < ' ' || letter == 0x7f ? '?' : letter);
}

void print_plain(const char *text)
{
    for (; *text; text++)
        putchar(plain(*text));
}

static void PRINTF(1, 0) say(const char *format, va_list values)
{
    char text[2048] = "whet: ";
    size_t used = strlen(text);
    vsnprintf(text + used, sizeof text - used, format, values);
    clear_progress();
    for (char *at = text; *at; at++)
        *at = plain(*at);
    /* In one write, so that the lines of several ranks do not mingle. */
    fprintf(stderr, "%s\n", text);
}

int usage_error(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    say(format, values);
    va_end(values);
    fputs("Try 'whet --help'.\n", stderr);
    return EXIT_USAGE;
}

int failure(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    say(format, values);
    va_end(values);
    return EXIT_FAILED;
}

void note(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    if (!is_quiet)
        say(format, values);
    va_end(values);
}

void print_json(json_t *json)
{
    clear_progress();
    json_dumpf(json, stdout, JSON_REAL_PRECISION(7));
    putchar('\n');
    fflush(stdout);
    json_decref(json);
}

json_t *json_path(const char *path)
{
    json_t *string = json_string(path);
    char *ascii = string ? NULL : strdup(path);
    if (!ascii)
        return string;
    for (char *at = ascii; *at; at++)
        if (*at & 0x80)
            *at = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}
