/* Images that a list names more than once. */
#ifndef WH_DATA_REPEATS_H
#define WH_DATA_REPEATS_H

#include "data/layouts/layouts.h"

/* Joins the rows of a list that has a row per label, and warns of other repeats. */
whet_status wh_join_repeats(wh_reading *reading);

#endif
