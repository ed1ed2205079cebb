/* Reads the numbers in a list's cells. */
#include "data/layouts/lists/numbers.h"

#include "core/text.h"

#include <stdio.h>

static bool marks_gap(const char *cell)
{
    return !*cell || wh_is_one_of(cell, strlen(cell), "na n/a #n/a nan null -");
}

/* Where commas do not part the cells, one may be the decimal mark. */
static bool read_cell(double *value, const wh_table *table, const char *cell)
{
    char text[64];
    if (snprintf(text, sizeof text, "%s", cell) >= (int)sizeof text ||
        text[strspn(text, "0123456789+-.,eE")])
        return false;
    char *comma = strchr(text, ',');
    if (comma && table->separator != ',')
        *comma = '.';
    const char *end = wh_read_number(value, text);
    return end && !*end;
}

bool wh_mostly_numbers(const wh_table *table, size_t place)
{
    size_t numbers = 0;
    size_t others = 0;
    for (const wh_row *row = table->body; row < table->end; row++) {
        const char *cell = wh_cell(row, place);
        bool is_number = read_cell(&(double){0}, table, cell);
        numbers += is_number;
        others += !is_number && !marks_gap(cell);
    }
    return numbers > 0 && numbers >= others;
}

static whet_status find_class(int32_t *class, wh_reading *reading, const char *name)
{
    const json_t *known = json_object_get(reading->known, name);
    *class = (int32_t)(known ? (size_t)json_integer_value(known) : reading->dataset->classes.count);
    if (known)
        return WHET_OK;
    if (json_object_set_new(reading->known, name, json_integer(*class)) != 0)
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    return wh_add_class(reading->dataset, name);
}

whet_status wh_name_numbers(wh_reading *reading, wh_column *columns, size_t count)
{
    enum { MOST_COLUMNS = 4096 };
    size_t chosen = 0;
    for (size_t i = 0; i < count; i++) {
        if (!columns[i].chosen)
            continue;
        if (++chosen > MOST_COLUMNS)
            return WH_FAIL(WHET_UNSUPPORTED,
                           "it has over %d columns of numbers, which is the limit", MOST_COLUMNS);
        char unheaded[32] = "value";
        if (chosen > 1)
            snprintf(unheaded, sizeof unheaded, "value_%zu", chosen);
        const char *name = *columns[i].heading ? columns[i].heading : unheaded;
        WH_TRY(find_class(&columns[i].class, reading, name));
        for (size_t j = 0; j < i; j++)
            if (columns[j].chosen && columns[j].class == columns[i].class)
                return WH_FAIL(WHET_BAD_FILE, "two of its columns are headed '%s'", name);
    }
    return WHET_OK;
}

whet_status wh_add_numbers(whet_dataset *dataset, wh_sample *sample, const wh_table *table,
                           const wh_column *columns, const wh_row *row)
{
    /* "12,5" without quotes would be read as 12. */
    if (table->header && row->width > table->header->width)
        return WH_FAIL(WHET_BAD_FILE, "it has more cells than the header; write decimals with a "
                                      "point, or put semicolons between the cells");
    char *cell = row->cells;
    for (size_t i = 0; i < row->width; i++, cell = wh_next_cell(cell)) {
        double value;
        if (!columns[i].chosen || marks_gap(cell))
            continue;
        if (!read_cell(&value, table, cell))
            return WH_FAIL(WHET_BAD_FILE, "'%.64s' under '%s' is not a number", cell,
                           dataset->classes.items[columns[i].class]);
        WH_TRY(wh_add_value(dataset, sample, columns[i].class, value));
    }
    return sample->label_count
               ? WHET_OK
               : WH_FAIL(WHET_BAD_FILE, "it has no number; give it one, or take the row out");
}
