/* The labels in one cell of a list. ; and | always part them. A comma or a space may instead belong
 * to a name, which all the cells together decide. */
#ifndef WH_DATA_FIELDS_H
#define WH_DATA_FIELDS_H

#include "data/layouts/layouts.h"

/* `cells` has each different cell as a key. `plural` says that their heading is, as "labels" is.
 * Gives the characters that part labels. */
whet_status wh_choose_delimiters(const char **delimiters, wh_reading *reading, json_t *cells,
                                 bool plural);

/* Adds a cell's labels to the last sample. */
whet_status wh_add_labels(wh_reading *reading, wh_sample *sample, const char *cell,
                          const char *delimiters);

#endif
