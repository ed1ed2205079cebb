/* Finds where JSON values begin and end, by counting brackets outside strings. */
#include "formats/json_outline.h"

#include <errno.h>
#include <string.h>

enum { MAX_VALUE_SIZE = 1 << 20 };

size_t wh_json_line(wh_json_outline *outline, const char *place)
{
    if (!outline->counted || place < outline->counted) {
        outline->counted = outline->text;
        outline->breaks = 0;
    }
    for (const char *at = outline->counted; (at = memchr(at, '\n', (size_t)(place - at))); at++)
        outline->breaks++;
    outline->counted = place;
    return outline->breaks + 1;
}

static const char *past_spaces(const char *at)
{
    return at + strspn(at, " \t\r\n");
}

static whet_status expected(wh_json_outline *outline, const char *at, const char *what)
{
    outline->at = at;
    return *at ? WH_FAIL(WHET_BAD_FILE, "the JSON has no %s where one belongs", what)
               : WH_FAIL(WHET_BAD_FILE, "the JSON is cut short");
}

/* The closing quote, or the end of the line or text. */
static const char *end_of_string(const char *at)
{
    for (at++; *(at += strcspn(at, "\"\\\n")) == '\\' && at[1];)
        at += 2;
    return at;
}

static whet_status find_value(wh_json_outline *outline, const char *at, wh_json_span *value)
{
    *value = (wh_json_span){at, at + strcspn(at, "\"{}[],: \t\r\n")};
    if (value->end > at)
        return WHET_OK;
    if (*at != '"' && *at != '{' && *at != '[')
        return expected(outline, at, "value");
    size_t depth = 0;
    do {
        at += strcspn(at, "\"{}[]");
        if (*at == '"' && *(at = end_of_string(at)) != '"')
            return expected(outline, at, "closing quote");
        if (!*at)
            return expected(outline, at, "closing bracket");
        depth += *at == '{' || *at == '[';
        depth -= *at == '}' || *at == ']';
        at++;
    } while (depth > 0);
    value->end = at;
    return WHET_OK;
}

whet_status wh_json_members(wh_json_outline *outline, const char *start, const char *const *keys,
                            size_t count, wh_json_span *values)
{
    memset(values, 0, count * sizeof *values);
    const char *at = past_spaces(start);
    if (*at != '{')
        return expected(outline, at, "object");
    for (bool more = *(at = past_spaces(at + 1)) != '}'; more;) {
        wh_json_span key;
        wh_json_span value;
        WH_TRY(*at == '"' ? find_value(outline, at, &key) : expected(outline, at, "key"));
        if (*(at = past_spaces(key.end)) != ':')
            return expected(outline, at, "colon");
        WH_TRY(find_value(outline, past_spaces(at + 1), &value));
        size_t length = (size_t)(key.end - key.start) - 2;
        for (size_t i = 0; i < count; i++)
            if (strlen(keys[i]) == length && memcmp(keys[i], key.start + 1, length) == 0)
                values[i] = value;
        more = *(at = past_spaces(value.end)) == ',';
        if (!more && *at != '}')
            return expected(outline, at, "comma or closing brace");
        at = more ? past_spaces(at + 1) : at;
    }
    if (start != outline->text || !*past_spaces(at + 1))
        return WHET_OK;
    outline->at = past_spaces(at + 1);
    return WH_FAIL(WHET_BAD_FILE, "more text follows the end of the JSON");
}

whet_status wh_json_next(wh_json_outline *outline, const wh_json_span *array, wh_json_span *element)
{
    if (*array->start != '[')
        return expected(outline, array->start, "list");
    bool is_first = !element->start;
    const char *at = past_spaces(is_first ? array->start + 1 : element->end);
    *element = (wh_json_span){0};
    if (*at == ']')
        return WHET_OK;
    if (!is_first && *at != ',')
        return expected(outline, at, "comma or closing bracket");
    outline->at = is_first ? at : past_spaces(at + 1);
    return find_value(outline, outline->at, element);
}

whet_status wh_json_read(json_t **json, wh_json_outline *outline, const wh_json_span *value)
{
    *json = NULL;
    if (!value->start)
        return WHET_OK;
    size_t size = (size_t)(value->end - value->start);
    json_error_t error;
    errno = 0;
    if (size <= MAX_VALUE_SIZE && (*json = json_loadb(value->start, size, JSON_DECODE_ANY, &error)))
        return WHET_OK;
    outline->at = value->start;
    if (size > MAX_VALUE_SIZE)
        return WH_FAIL(WHET_BAD_FILE, "a value is over the limit of %d bytes", MAX_VALUE_SIZE);
    /* jansson reports most failed allocations as syntax errors, or not at all. */
    if (errno == ENOMEM || !error.text[0])
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    outline->at += WH_MAX(error.position - 1, 0);
    return WH_FAIL(WHET_BAD_FILE, "the JSON is not valid: %s", error.text);
}
