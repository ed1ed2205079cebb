/* Walks a JSON text that is too large to parse whole. It finds where values begin and end, and
 * leaves reading them to jansson, so that a value that is passed over costs no memory. */
#ifndef WH_FORMATS_JSON_OUTLINE_H
#define WH_FORMATS_JSON_OUTLINE_H

#include "core/json.h"

/* A value, in a text that a NUL ends. `start` is NULL for one that is missing. */
typedef struct wh_json_span {
    const char *start;
    const char *end;
} wh_json_span;

/* Zero it but for the text. After a failure, `at` is the place to blame. */
typedef struct wh_json_outline {
    const char *text;
    const char *at;
    const char *counted; /* up to here, the text has `breaks` line breaks */
    size_t breaks;
} wh_json_outline;

/* The line of a place, from 1. It is cheap for places that are asked for in order. */
size_t wh_json_line(wh_json_outline *outline, const char *place);

/* Finds the members with these keys, of the object that begins at `start`. An object at the start
 * of the text must be all of it. */
whet_status wh_json_members(wh_json_outline *outline, const char *start, const char *const *keys,
                            size_t count, wh_json_span *values);

/* Gives an array's element after `element`, which is zero at first and after the last. */
whet_status wh_json_next(wh_json_outline *outline, const wh_json_span *array,
                         wh_json_span *element);

/* Parses a value of at most 1 MiB. One that is missing gives NULL. */
whet_status wh_json_read(json_t **json, wh_json_outline *outline, const wh_json_span *value);

#endif
