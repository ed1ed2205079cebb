/* What the command prints: errors, notes and the progress bar to stderr, JSON lines to stdout. */
#include "terminal.h"

#include "cli.h"
#include "clock.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

enum { BAR_WIDTH = 24 };

static bool is_quiet;
static bool bar_is_showing;

/* A character of UTF-8, or a byte that is part of none. A terminal that is not set to UTF-8 reads
 * such a byte as the code of the same value. */
typedef struct character {
    utf8proc_int32_t code;
    size_t length;
    bool is_valid;
} character;

static character first_character(const char *text)
{
    utf8proc_int32_t code;
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)strnlen(text, 4), &code);
    return length > 0 ? (character){code, (size_t)length, true}
                      : (character){(unsigned char)*text, 1, false};
}

/* C0, DEL and C1, where U+009B alone does what ESC [ does. */
static bool is_control(character letter)
{
    return utf8proc_category(letter.code) == UTF8PROC_CATEGORY_CC;
}

static bool is_invalid(character letter)
{
    return !letter.is_valid;
}

/* Puts a '?' for each unwanted character, in place. */
static char *replace(char *text, bool (*is_unwanted)(character letter))
{
    char *to = text;
    for (const char *from = text; *from;) {
        character letter = first_character(from);
        if (is_unwanted(letter))
            *to++ = '?';
        else
            to = (char *)memmove(to, from, letter.length) + letter.length;
        from += letter.length;
    }
    *to = '\0';
    return text;
}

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
    double seconds = monotonic_seconds();
    if (is_quiet || total <= 0 || (bar_is_showing && seconds - last_drawn < 0.1) ||
        !isatty(STDERR_FILENO))
        return;
    last_drawn = seconds;
    double share = fmin(done / total, 1);
    int filled = (int)(BAR_WIDTH * share);
    char line[512];
    snprintf(line, sizeof line, "%s [%.*s%*s] %3.0f%% %s", label, filled,
             "########################", BAR_WIDTH - filled, "", 100 * share, detail);
    fprintf(stderr, "\r\033[K%s", replace(line, is_control));
    bar_is_showing = true;
}

const char *print_character(const char *text)
{
    character letter = first_character(text);
    if (is_control(letter))
        putchar('?');
    else
        fwrite(text, 1, letter.length, stdout);
    return text + letter.length;
}

void print_plain(const char *text)
{
    while (*text)
        text = print_character(text);
}

void print_padded(const char *text, int width)
{
    for (; *text; text = print_character(text)) {
        character letter = first_character(text);
        width -= is_control(letter) ? 1 : utf8proc_charwidth(letter.code);
    }
    printf("%*s", width > 0 ? width : 0, "");
}

static void PRINTF(1, 0) say(const char *format, va_list values)
{
    char text[2048] = "whet: ";
    size_t used = strlen(text);
    vsnprintf(text + used, sizeof text - used, format, values);
    clear_progress();
    /* In one write, so that the lines of several ranks do not mingle. */
    fprintf(stderr, "%s\n", replace(text, is_control));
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

/* jansson escapes only C0. It hands over a string's characters whole. */
static int print_json_piece(const char *bytes, size_t size, void *unused)
{
    for (size_t i = 0; i < size; i++) {
        const unsigned char *at = (const unsigned char *)bytes + i;
        bool is_c1 = at[0] == 0xc2 && i + 1 < size && at[1] < 0xa0;
        if (is_c1 || at[0] == 0x7f)
            printf("\\u%04X", at[is_c1]);
        else
            putchar(at[0]);
        i += is_c1;
    }
    return 0;
}

void print_json(json_t *json)
{
    clear_progress();
    json_dump_callback(json, print_json_piece, NULL, JSON_REAL_PRECISION(7));
    putchar('\n');
    fflush(stdout);
    json_decref(json);
}

json_t *json_path(const char *path)
{
    char *copy = strdup(path);
    json_t *string = copy ? json_string(replace(copy, is_invalid)) : NULL;
    free(copy);
    return string;
}
