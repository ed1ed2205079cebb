/* The few things that whet adds to jansson. */
#include "core/json.h"

#include "core/memory.h"

#include <errno.h>
#include <locale.h>
#include <math.h>

json_t *wh_json_number(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *wh_json_optional(const char *text)
{
    return text ? json_string(text) : json_null();
}

json_t *wh_json_bytes(const char *text)
{
    if (wh_json_can_hold(text))
        return json_string(text);
    char *ascii = wh_format("%s", text);
    for (char *at = ascii; at && *at; at++)
        if (*at & 0x80)
            *at = '?';
    json_t *string = json_string(ascii);
    free(ascii);
    return string;
}

static void drop_on_failure(json_t **container, int result)
{
    if (result != 0) {
        json_decref(*container);
        *container = NULL;
    }
}

void wh_json_append(json_t **array, json_t *value)
{
    drop_on_failure(array, json_array_append_new(*array, value));
}

void wh_json_set(json_t **object, const char *key, json_t *value)
{
    drop_on_failure(object, json_object_set_new(*object, key, value));
}

void wh_format_line(char *line, size_t size, const char *format, va_list values)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    locale_t hosts = uselocale(plain);
    vsnprintf(line, size, format, values);
    uselocale(hosts);
    if (plain)
        freelocale(plain);
}

void wh_json_say(json_t **array, const char *format, ...)
{
    char line[WH_MESSAGE_SIZE];
    va_list values;
    va_start(values, format);
    wh_format_line(line, sizeof line, format, values);
    va_end(values);
    wh_json_append(array, wh_json_bytes(line));
}

double wh_json_get(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

json_t *wh_json_shape(const wh_shape *shape)
{
    json_t *dims = json_array();
    for (int axis = 0; axis < shape->rank; axis++)
        wh_json_append(&dims, json_integer(shape->dim[axis]));
    return dims;
}

bool wh_json_can_hold(const char *text)
{
    errno = 0;
    json_t *string = json_string(text);
    bool valid = string || errno == ENOMEM;
    json_decref(string);
    return valid;
}

/* Three bytes of text, "{},", cost jansson about 240 of memory; a key or a plain value about 70. */
enum { MAX_ITEMS = 1200000, ITEMS_PER_CONTAINER = 3 };

static size_t count_items(const char *text, size_t size)
{
    size_t count = 0;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"')
            quoted = !quoted;
        else if (quoted)
            i += text[i] == '\\';
        else if (text[i] == '{' || text[i] == '[')
            count += ITEMS_PER_CONTAINER;
        else
            count += text[i] == ',' || text[i] == ':';
    }
    return count;
}

whet_status wh_json_parse(json_t **json, const char *text, size_t size, const char *what)
{
    json_error_t error;
    *json = NULL;
    if (count_items(text, size) > MAX_ITEMS)
        return WH_FAIL(WHET_BAD_FILE, "%s is over the limit of %d JSON keys and values", what,
                       MAX_ITEMS);
    errno = 0;
    *json = json_loadb(text, size, JSON_REJECT_DUPLICATES, &error);
    /* jansson reports most failed allocations as syntax errors, or not at all. */
    if (!*json && (errno == ENOMEM || !error.text[0]))
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for %s", what);
    return *json ? WHET_OK
                 : WH_FAIL(WHET_BAD_FILE, "%s is not valid UTF-8 JSON at line %d: %s", what,
                           error.line, error.text);
}

whet_status wh_json_unpack(json_t *json, const char *complaint, const char *format, ...)
{
    json_error_t error;
    va_list arguments;
    va_start(arguments, format);
    int result = json_vunpack_ex(json, &error, 0, format, arguments);
    va_end(arguments);
    if (result != 0 && json_error_code(&error) == json_error_out_of_memory)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory");
    return result == 0 ? WHET_OK : WH_FAIL(WHET_BAD_FILE, "%s", complaint);
}

/* json_dumps leaves out a key when its buffer cannot grow, so the size is found first. */
char *wh_json_text(const json_t *json, size_t flags)
{
    size_t size = json ? json_dumpb(json, NULL, 0, flags) : 0;
    char *text = size ? wh_allocate(size + 1, 1) : NULL;
    if (text && json_dumpb(json, text, size, flags) == size)
        return text;
    free(text);
    return NULL;
}

whet_status wh_json_finish(char **text, json_t *report)
{
    *text = wh_json_text(report, JSON_REAL_PRECISION(7));
    json_decref(report);
    return *text ? WHET_OK : WH_FAIL(WHET_OUT_OF_MEMORY, "the host ran out of memory for a report");
}
