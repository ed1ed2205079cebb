/* Text: other encodings, and comparing names as people do. */
#ifndef WH_CORE_TEXT_H
#define WH_CORE_TEXT_H

#include "core/error.h"

/* Reads a text file as UTF-8 without a byte order mark, for the caller to free. `encoding` is what
 * iconv calls the file's own, or NULL for UTF-8. */
whet_status wh_read_text(char **text, const char *path, const char *encoding);

/* A form of a UTF-8 name that all its spellings share, for the caller to free: composed, without
 * spaces at its ends, and in one letter case if `any_case` is set. NULL if memory ran out. */
char *wh_fold_name(const char *name, bool any_case);

/* Whether letter case alone may tell two names apart, as it does "A" from "a" and "Co" from "CO".
 */
bool wh_case_matters(const char *name);

/* Finds each of `wanted` among `names`: as it is, or else in another spelling. One that is missing
 * gets the place `count`. */
whet_status wh_match_names(int32_t *places, const char *const *wanted, size_t wanted_count,
                           const char *const *names, size_t count);

/* Whether `length` bytes of text are one of the space-separated words, in any case. */
bool wh_is_one_of(const char *text, size_t length, const char *words);

/* Reads a finite number with a decimal point, whatever the host's locale has. Returns what follows
 * it and any spaces, or NULL if there is no such number. */
const char *wh_read_number(double *number, const char *text);

/* Cuts the next line, of any line ending, out of the text, and trims its spaces. NULL at the end.
 */
char *wh_next_line(char **text);

/* A few names for a message: "a, b, c and 7 more". Zero it to start. */
typedef struct wh_name_list {
    size_t count;
    size_t shown;
    size_t length; /* of the names alone */
    char text[320];
} wh_name_list;

void wh_list_name(wh_name_list *list, const char *name);

#endif
