/* The few things that whet adds to jansson. */
#ifndef WH_CORE_JSON_H
#define WH_CORE_JSON_H

#include "core/error.h"
#include "core/shape.h"

#include <jansson.h>
#include <stdarg.h>

/* null for a number that JSON cannot hold. */
json_t *wh_json_number(double number);
/* null for NULL. json_pack's "s?" and "s*" would hide a failed allocation. */
json_t *wh_json_optional(const char *text);
/* Any bytes, such as a path. Where they are not UTF-8, all outside ASCII become '?'. */
json_t *wh_json_bytes(const char *text);
json_t *wh_json_shape(const wh_shape *shape);

/* Each takes the value. If that fails, or the value is NULL, the container is released and becomes
 * NULL, so that one check at the end covers a whole report. */
void wh_json_append(json_t **array, json_t *value);
void wh_json_set(json_t **object, const char *key, json_t *value);
/* vsnprintf with decimal points, whatever the host's locale has, for text that ends up in reports.
 */
void wh_format_line(char *line, size_t size, const char *format, va_list values) WH_PRINTF(3, 0);
/* Appends such a line. */
void wh_json_say(json_t **array, const char *format, ...) WH_PRINTF(2, 3);

/* A number in an object, or NaN. */
double wh_json_get(const json_t *object, const char *key);

/* Whether text is UTF-8, and so can be written as JSON. */
bool wh_json_can_hold(const char *text);

/* `what` names the text in a message. A key may not repeat. */
whet_status wh_json_parse(json_t **json, const char *text, size_t size, const char *what);

/* json_unpack, where JSON of another form is a bad file. */
whet_status wh_json_unpack(json_t *json, const char *complaint, const char *format, ...);

/* Text to free, or NULL if the JSON is NULL or memory ran out. */
char *wh_json_text(const json_t *json, size_t flags);

/* Turns a report into text for whet_text_free, and releases it. A NULL report ran out of memory. */
whet_status wh_json_finish(char **text, json_t *report);

#endif
