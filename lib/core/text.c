/* Text: other encodings through iconv, and Unicode's forms through utf8proc. */
#include "core/text.h"

#include "core/json.h"
#include "core/memory.h"
#include "core/os/file.h"

#include <iconv.h>
#include <locale.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

enum { MAX_TEXT_SIZE = 1 << 30, UTF8_PER_BYTE = 4 };

static whet_status convert(char **text, size_t *size, const char *path, const char *encoding)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    WH_REQUIRE((intptr_t)converter != -1, "the encoding '%s' is unknown; 'iconv -l' lists them",
               encoding);
    size_t whole = *size;
    size_t room = UTF8_PER_BYTE * whole;
    char *converted = wh_allocate(room + 1, 1);
    char *from = *text;
    char *to = converted;
    bool failed = converted && iconv(converter, &from, size, &to, &room) == SIZE_MAX;
    iconv_close(converter);
    size_t done = whole - *size;
    free(*text);
    *text = converted;
    *size = (size_t)(to - converted);
    if (failed)
        return WH_FAIL(WHET_BAD_FILE, "%s is not %s text, at byte %zu", path, encoding, done);
    return converted ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static bool is_utf8(const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        int32_t letter = (unsigned char)text[at];
        utf8proc_ssize_t length = letter < 0x80 ? 1
                                                : utf8proc_iterate((const uint8_t *)text + at,
                                                                   (ptrdiff_t)(size - at), &letter);
        if (length < 1 || letter == 0)
            return false;
        at += (size_t)length;
    }
    return true;
}

whet_status wh_read_text(char **text, const char *path, const char *encoding)
{
    size_t size;
    WH_TRY(wh_file_read(path, MAX_TEXT_SIZE, text, &size));
    whet_status status = encoding ? convert(text, &size, path, encoding) : WHET_OK;
    if (status == WHET_OK && !is_utf8(*text, size))
        status = WH_FAIL(WHET_BAD_FILE,
                         "%s is not %s text; save it as UTF-8 (in Excel, 'CSV UTF-8'), or name its "
                         "encoding, as in --encoding CP1252 or --encoding UTF-16 (in C, encoding)",
                         path, encoding ? encoding : "UTF-8");
    if (status != WHET_OK) {
        free(*text);
        *text = NULL;
    } else if (strncmp(*text, "\xef\xbb\xbf", 3) == 0) {
        memmove(*text, *text + 3, size - 2);
    }
    return status;
}

char *wh_fold_name(const char *name, bool any_case)
{
    name += strspn(name, " ");
    size_t length = strlen(name);
    while (length > 0 && name[length - 1] == ' ')
        length--;
    uint8_t *folded = NULL;
    utf8proc_map((const uint8_t *)name, (utf8proc_ssize_t)length, &folded,
                 UTF8PROC_STABLE | UTF8PROC_COMPOSE | (any_case ? UTF8PROC_CASEFOLD : 0));
    if (!folded)
        wh_set_error("the host is out of memory");
    return (char *)folded;
}

bool wh_case_matters(const char *name)
{
    int letters = 0;
    int32_t letter;
    for (utf8proc_ssize_t length;
         *name && (length = utf8proc_iterate((const uint8_t *)name, -1, &letter)) > 0;
         name += length)
        letters += letter != ' ' && utf8proc_category(letter) != UTF8PROC_CATEGORY_MN;
    return letters <= 2;
}

static char *spelling_key(const char *name, bool folded)
{
    return folded ? wh_fold_name(name, !wh_case_matters(name)) : wh_format("%s", name);
}

/* Fills in the places that are still `count`. */
static whet_status match_keys(int32_t *places, const char *const *wanted, size_t wanted_count,
                              const char *const *names, size_t count, bool folded)
{
    json_t *known = json_object();
    for (size_t i = count; known && i-- > 0;) {
        char *key = spelling_key(names[i], folded);
        wh_json_set(&known, key, json_integer((json_int_t)i));
        free(key);
    }
    bool failed = !known;
    for (size_t i = 0; !failed && i < wanted_count; i++) {
        char *key = spelling_key(wanted[i], folded);
        const json_t *place = json_object_get(known, key);
        if (place && (size_t)places[i] == count)
            places[i] = (int32_t)json_integer_value(place);
        failed = !key;
        free(key);
    }
    json_decref(known);
    return failed ? WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory") : WHET_OK;
}

whet_status wh_match_names(int32_t *places, const char *const *wanted, size_t wanted_count,
                           const char *const *names, size_t count)
{
    for (size_t i = 0; i < wanted_count; i++)
        places[i] = (int32_t)count;
    WH_TRY(match_keys(places, wanted, wanted_count, names, count, false));
    for (size_t i = 0; i < wanted_count; i++)
        if ((size_t)places[i] == count)
            return match_keys(places, wanted, wanted_count, names, count, true);
    return WHET_OK;
}

bool wh_is_one_of(const char *text, size_t length, const char *words)
{
    for (; *words; words += strcspn(words, " "), words += *words == ' ')
        if (strcspn(words, " ") == length && strncasecmp(text, words, length) == 0)
            return true;
    return false;
}

const char *wh_read_number(double *number, const char *text)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return NULL;
    char *end;
    *number = strtod_l(text, &end, plain);
    freelocale(plain);
    return end > text && isfinite(*number) ? end + strspn(end, " \t\r\n") : NULL;
}

char *wh_next_line(char **text)
{
    if (!**text)
        return NULL;
    char *line = *text + strspn(*text, " \t");
    char *end = line + strcspn(line, "\r\n");
    *text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    while (end > line && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    *end = '\0';
    return line;
}

void wh_list_name(wh_name_list *list, const char *name)
{
    enum { MOST_NAMES = 5, MOST_BYTES = 280 };
    bool fits = list->shown == list->count && list->shown < MOST_NAMES &&
                (list->shown == 0 || list->length + strlen(name) + 2 <= MOST_BYTES);
    list->count++;
    char *end = list->text + list->length;
    size_t room = sizeof list->text - list->length;
    if (fits)
        list->length +=
            (size_t)snprintf(end, room, "%s%.*s", list->shown++ ? ", " : "", MOST_BYTES, name);
    else
        snprintf(end, room, " and %zu more", list->count - list->shown);
}
