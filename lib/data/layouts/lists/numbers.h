/* Lists of measurements, for regression. */
#ifndef WH_DATA_NUMBERS_H
#define WH_DATA_NUMBERS_H

#include "data/layouts/lists/contents.h"

/* Whether most of a column's cells are numbers. The others are then errors, or mark a gap. */
bool wh_mostly_numbers(const wh_table *table, size_t place);

/* Gives each chosen column its class, which is added if it is new. */
whet_status wh_name_numbers(wh_reading *reading, wh_column *columns, size_t count);

/* Adds the values in a row's chosen columns to its sample. */
whet_status wh_add_numbers(whet_dataset *dataset, wh_sample *sample, const wh_table *table,
                           const wh_column *columns, const wh_row *row);

#endif
