/* Which columns of a list hold labels, by their headings and by all their cells. */
#include "data/layouts/lists/columns.h"

#include "data/layouts/lists/numbers.h"

#include <strings.h>

#define DIGITS "0123456789"
#define SETTLE "head the one with the classes 'label', or name it with --labels (in C, labels)"

static const char label_headings[] =
    "label labels class classes category categories tag tags target";
/* These count only where no column has one of those. */
static const char label_words[] =
    "label labels class classes category categories classid classname "
    "species breed diagnosis dx";
static const char other_words[] =
    "note notes comment comments remark remarks description caption id index idx row no nr unnamed "
    "width height size date time timestamp source url author annotator license fold kfold";
static const char number_headings[] =
    "age price count score rating weight length angle value year mos temperature distance";
static const char bookkeeping_words[] = "id index idx row no nr unnamed date timestamp fold kfold";
static const char box_headings[] =
    "xmin x_min x1 x_center xcenter bbox bbox_x bboxes box boxes region_shape_attributes "
    "predictionstring";
static const char polygon_headings[] =
    "polygon polygons points segmentation encodedpixels rle rle_mask";

typedef struct chooser {
    wh_columns *columns;
    wh_reading *reading;
    const wh_table *table;
    uint32_t rows;
} chooser;

static bool is(const char *text, const char *words)
{
    return wh_is_one_of(text, strlen(text), words);
}

static bool holds_numbers(const wh_column *column)
{
    return column->filled && column->integers + column->decimals == column->filled;
}

static bool holds_ticks(const wh_column *column)
{
    return column->ticks == column->filled;
}

/* The length of a heading without the number in "Label 2". */
static size_t base_length(const char *heading)
{
    size_t length = strlen(heading);
    while (length > 0 && strchr(DIGITS "_ ", heading[length - 1]))
        length--;
    return length;
}

static bool is_headed_as_label(const wh_column *column)
{
    return wh_is_one_of(column->heading, base_length(column->heading), label_headings);
}

static bool mentions_labels(const wh_column *column)
{
    return wh_has_word(column->heading, label_words);
}

static bool may_hold_labels(const wh_column *column)
{
    return !wh_has_word(column->heading, other_words) ||
           (holds_ticks(column) && !is(column->heading, other_words));
}

static bool is_headed(const wh_column *column)
{
    return *column->heading;
}

static size_t count_chosen(const wh_columns *columns, bool (*test)(const wh_column *column))
{
    size_t count = 0;
    for (size_t i = 0; i < columns->count; i++)
        count += columns->items[i].chosen && (!test || test(&columns->items[i]));
    return count;
}

/* Keeps the chosen columns that pass a test, unless none does. */
static bool narrow(wh_columns *columns, bool (*test)(const wh_column *column))
{
    if (count_chosen(columns, test) == 0)
        return false;
    for (size_t i = 0; i < columns->count; i++)
        columns->items[i].chosen &= test(&columns->items[i]);
    return true;
}

static size_t next_chosen(const wh_columns *columns, size_t from)
{
    while (from < columns->count && !columns->items[from].chosen)
        from++;
    return from;
}

static wh_name_list chosen_names(const wh_columns *columns)
{
    wh_name_list names = {0};
    for (size_t i = 0; (i = next_chosen(columns, i)) < columns->count; i++) {
        char name[80];
        if (is_headed(&columns->items[i]))
            snprintf(name, sizeof name, "'%.64s'", columns->items[i].heading);
        else
            snprintf(name, sizeof name, "%zu", i + 1);
        wh_list_name(&names, name);
    }
    return names;
}

/* ---- What is not labels ---- */

static void find_split_column(const chooser *job)
{
    wh_columns *columns = job->columns;
    columns->split_column = SIZE_MAX;
    for (size_t i = 0; i < columns->count && columns->split_column == SIZE_MAX; i++) {
        wh_column *column = &columns->items[i];
        bool names_splits = column->splits == job->rows && !is_headed_as_label(column) &&
                            (is_headed(column) || count_chosen(columns, NULL) > 1);
        if (names_splits ||
            (column->ticks == job->rows && is(column->heading, "is_valid is_val"))) {
            columns->split_column = i;
            column->chosen = false;
        }
    }
}

int wh_row_split(const wh_table *table, const wh_columns *columns, const wh_row *row)
{
    if (columns->split_column == SIZE_MAX)
        return table->split;
    const char *cell = wh_cell(row, columns->split_column);
    if (columns->items[columns->split_column].ticks)
        return wh_is_yes(cell) ? WHET_SPLIT_VALIDATION : WH_MAX(table->split, WHET_SPLIT_TRAIN);
    return wh_usual_split(cell, strlen(cell));
}

static whet_status refuse_shapes(const chooser *job)
{
    const wh_columns *columns = job->columns;
    size_t coordinates = 0;
    for (size_t i = 0; i < columns->count; i++) {
        const wh_column *column = &columns->items[i];
        bool varies = holds_numbers(column) && !holds_ticks(column);
        coordinates += varies && column->filled == job->rows &&
                       (job->table->header ? is(column->heading, "x y w h left top") : 1);
        const char *what = holds_ticks(column)                           ? NULL
                           : is(column->heading, polygon_headings)       ? "polygons or run lengths"
                           : is(column->heading, box_headings)           ? "boxes"
                           : coordinates == (job->table->header ? 2 : 4) ? "boxes or points"
                                                                         : NULL;
        if (what)
            return WH_FAIL(WHET_UNSUPPORTED,
                           "%s holds %s, in column %zu, which whet reads only as COCO, YOLO or "
                           "Pascal VOC; to learn its labels alone, name their column with --labels "
                           "(in C, labels)",
                           job->table->path, what, i + 1);
    }
    return WHET_OK;
}

/* The first chosen column whose numbers are measurements rather than classes, or the count. */
static size_t find_measurements(const wh_columns *columns)
{
    size_t i = 0;
    for (; (i = next_chosen(columns, i)) < columns->count; i++) {
        const wh_column *column = &columns->items[i];
        if (holds_numbers(column) && !holds_ticks(column) &&
            (column->decimals || is(column->heading, number_headings)))
            break;
    }
    return i;
}

/* Without a header: drops the columns of numbers or sentences that differ for each image, while
 * others remain. After the paths, that takes enough rows to be sure. */
static whet_status drop_numbers_and_notes(const chooser *job)
{
    enum { ENOUGH_ROWS = 10, MOST_TRIED = 8 };
    wh_columns *columns = job->columns;
    for (size_t i = 0; i < WH_MIN(columns->count, (size_t)MOST_TRIED); i++) {
        wh_column *column = &columns->items[i];
        bool unique = false;
        if (column->chosen && count_chosen(columns, NULL) > 1 &&
            (column->integers == job->rows || column->sentences == job->rows) &&
            (i < job->table->path_column || job->rows >= ENOUGH_ROWS))
            WH_TRY(wh_column_determines(&unique, job->table, i, job->table->path_column));
        column->chosen &= !unique;
    }
    return WHET_OK;
}

/* ---- Choosing ---- */

static bool is_one_hot(const chooser *job)
{
    for (const wh_row *row = job->table->body; row < job->table->end; row++) {
        size_t ticked = 0;
        char *cell = row->cells;
        for (size_t i = 0; i < row->width; i++, cell = wh_next_cell(cell))
            ticked += job->columns->items[i].chosen && wh_is_yes(cell);
        if (ticked != 1)
            return false;
    }
    return true;
}

static bool is_headed_as_tag(const wh_column *column)
{
    return is(column->heading, "tag");
}

/* Two columns that say the same, as a class's number and its name do, are one: the name. */
static whet_status drop_double(const chooser *job)
{
    wh_columns *columns = job->columns;
    if (count_chosen(columns, NULL) != 2)
        return WHET_OK;
    size_t a = next_chosen(columns, 0);
    size_t b = next_chosen(columns, a + 1);
    wh_column *first = &columns->items[a];
    wh_column *second = &columns->items[b];
    size_t length = base_length(first->heading);
    bool alike = length == base_length(second->heading) &&
                 strncasecmp(first->heading, second->heading, length) == 0;
    if ((alike && holds_numbers(first) == holds_numbers(second)) || first->filled != second->filled)
        return WHET_OK;
    bool forward;
    bool backward;
    WH_TRY(wh_column_determines(&forward, job->table, a, b));
    WH_TRY(wh_column_determines(&backward, job->table, b, a));
    if (forward && backward)
        (holds_numbers(first) && !holds_numbers(second) ? first : second)->chosen = false;
    return WHET_OK;
}

/* Several measurements leave no doubt. */
static whet_status refuse_doubt(const chooser *job)
{
    const wh_columns *columns = job->columns;
    bool numbers = count_chosen(columns, holds_numbers) == count_chosen(columns, NULL);
    if (numbers && !wh_wants_labels(job->reading) && find_measurements(columns) < columns->count)
        return WHET_OK;
    return WH_FAIL(WHET_BAD_FILE,
                   "the labels of %s could be in any of the columns %s; " SETTLE "%s",
                   job->table->path, chosen_names(columns).text,
                   numbers ? "; or to predict their numbers, pass --task regress" : "");
}

/* Several columns of labels must be of one kind. */
static whet_status check_several(const chooser *job)
{
    const wh_columns *columns = job->columns;
    size_t count = count_chosen(columns, NULL);
    size_t numbers = count_chosen(columns, holds_numbers);
    if (count < 2)
        return WHET_OK;
    if (numbers && numbers < count)
        return refuse_doubt(job);
    const wh_column *first = &columns->items[next_chosen(columns, 0)];
    size_t length = base_length(first->heading);
    for (size_t i = 0; (i = next_chosen(columns, i)) < columns->count; i++) {
        const wh_column *other = &columns->items[i];
        bool notes =
            !job->table->header && !first->sentences && 2 * other->sentences > other->filled;
        if (notes || base_length(other->heading) != length ||
            strncasecmp(other->heading, first->heading, length) != 0)
            return wh_warn(job->reading->dataset,
                           "each of the columns %s of %s is read as a label; if only one is, name "
                           "it with --labels (in C, labels)",
                           chosen_names(columns).text, job->table->path);
    }
    return WHET_OK;
}

static whet_status choose_without_header(const chooser *job)
{
    wh_columns *columns = job->columns;
    WH_TRY(drop_numbers_and_notes(job));
    size_t count = count_chosen(columns, NULL);
    if (count >= 2 && count_chosen(columns, holds_ticks) == count &&
        columns->items[next_chosen(columns, next_chosen(columns, 0) + 1)].filled == job->rows)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s has columns of 0 and 1, and no header; add one that names each class",
                       job->table->path);
    if (!wh_wants_labels(job->reading) && count_chosen(columns, holds_numbers) == count &&
        find_measurements(columns) < columns->count)
        return WHET_OK;
    WH_TRY(drop_double(job));
    return check_several(job);
}

/* A column of 0 and 1 headed "label" is the label, unless it is one class among several. */
static whet_status choose_ticks(const chooser *job)
{
    wh_columns *columns = job->columns;
    size_t count = count_chosen(columns, NULL);
    if (count < 2 || count_chosen(columns, holds_ticks) < count)
        return WHET_OK;
    columns->ticked = count_chosen(columns, is_headed_as_label) != 1 ||
                      count_chosen(columns, is_headed_as_tag) || (count > 2 && is_one_hot(job));
    if (columns->ticked || count == 2)
        return WHET_OK;
    return wh_warn(job->reading->dataset,
                   "the columns %s of %s all hold 0 and 1, and only one is read, for its heading; "
                   "if each is a class, list them with --labels (in C, labels)",
                   chosen_names(columns).text, job->table->path);
}

static bool is_candidate(const wh_column *column)
{
    return is_headed(column) && (mentions_labels(column) || may_hold_labels(column));
}

static whet_status choose_by_headings(const chooser *job)
{
    wh_columns *columns = job->columns;
    size_t headed = job->table->header->width;
    /* A column with no heading before the paths is a data frame's index. */
    for (size_t i = 0; i < job->table->path_column; i++)
        columns->items[i].chosen &= is_headed(&columns->items[i]);
    if (count_chosen(columns, is_headed) == 0)
        return choose_without_header(job);
    if (!narrow(columns, is_candidate) && narrow(columns, is_headed) &&
        count_chosen(columns, NULL) > 1)
        return refuse_doubt(job);
    WH_TRY(choose_ticks(job));
    if (columns->ticked)
        return WHET_OK;
    bool usual = narrow(columns, is_headed_as_label);
    columns->headed = usual || narrow(columns, mentions_labels);
    WH_TRY(drop_double(job));
    if (!usual && count_chosen(columns, NULL) > 1)
        return refuse_doubt(job);
    WH_TRY(check_several(job));
    /* Labels with commas between, and no quotes around them, run past the header. */
    const wh_column *last = &columns->items[headed - 1];
    if (!last->chosen || headed == columns->count || !columns->items[headed].filled)
        return WHET_OK;
    if (is_headed_as_label(last) && !wh_has_ending(last->heading, "s"))
        return wh_warn(job->reading->dataset,
                       "%s has cells after its last heading, '%s', which are not read; if they are "
                       "more labels, head that column 'labels'",
                       job->table->path, last->heading);
    for (size_t i = headed; i < columns->count; i++)
        columns->items[i].chosen = true;
    return WHET_OK;
}

static size_t find_heading(const wh_columns *columns, const char *name, size_t length)
{
    size_t i = 0;
    while (i < columns->count && (strncasecmp(columns->items[i].heading, name, length) != 0 ||
                                  columns->items[i].heading[length]))
        i++;
    return i;
}

static whet_status choose_named(const chooser *job, const char *names)
{
    wh_columns *columns = job->columns;
    wh_name_list all = chosen_names(columns);
    for (size_t i = 0; i < columns->count; i++)
        columns->items[i].chosen = false;
    for (size_t length; *names; names += length + (names[length] == ',')) {
        length = strcspn(names, ",");
        size_t place = find_heading(columns, names, length);
        if (place == columns->count && strspn(names, DIGITS) == length)
            place = strtoul(names, NULL, 10) - 1;
        if (length == 0 || place >= columns->count || place == job->table->path_column)
            return WH_FAIL(WHET_BAD_FILE, "%s has no column '%.*s' for --labels; it has %s",
                           job->table->path, (int)length, names, all.text);
        columns->items[place].chosen = true;
    }
    size_t count = count_chosen(columns, is_headed);
    columns->ticked = count >= 2 && count_chosen(columns, holds_ticks) == count;
    columns->headed = true;
    return WHET_OK;
}

/* A short validation list could show another reading than the training list does. */
static bool follow(wh_columns *columns, const wh_columns *like)
{
    if (!like || like->ticked || count_chosen(like, NULL) != 1)
        return false;
    size_t place = next_chosen(like, 0);
    const char *heading = like->items[place].heading;
    if (*heading)
        place = find_heading(columns, heading, strlen(heading));
    if (place >= columns->count || !columns->items[place].chosen ||
        (!*heading && like->count != columns->count))
        return false;
    for (size_t i = 0; i < columns->count; i++)
        columns->items[i].chosen = i == place;
    return true;
}

/* Every column of numbers but those that count or date the rows; or those that `like` has. */
static whet_status choose_numbers(const chooser *job, const wh_columns *like)
{
    wh_columns *columns = job->columns;
    const wh_table *table = job->table;
    for (size_t i = 0; i < columns->count; i++) {
        wh_column *column = &columns->items[i];
        size_t same = like ? find_heading(like, column->heading, strlen(column->heading)) : 0;
        bool is_index =
            !is_headed(column) &&
            (table->header || (i < table->path_column && table->path_column + 1 < columns->count));
        column->chosen =
            column->filled && i != columns->split_column && !is_index &&
            (like && is_headed(column)
                 ? same < like->count && like->items[same].chosen
                 : !wh_has_word(column->heading, bookkeeping_words) && wh_mostly_numbers(table, i));
    }
    if (like || count_chosen(columns, NULL))
        return WHET_OK;
    return WH_FAIL(WHET_BAD_FILE,
                   "%s has no column of numbers to predict; name it with --labels (in C, labels)",
                   table->path);
}

static whet_status choose(const chooser *job, const wh_columns *like)
{
    wh_columns *columns = job->columns;
    const whet_dataset_options *options = job->reading->options;
    columns->numbers = like ? like->numbers : wh_predicts_numbers(options->task);
    bool literal = wh_wants_labels(job->reading) || columns->numbers;
    if (options->labels) {
        WH_TRY(choose_named(job, options->labels));
    } else if (columns->numbers) {
        WH_TRY(choose_numbers(job, like));
    } else {
        if (!literal)
            WH_TRY(refuse_shapes(job));
        if (!follow(columns, like))
            WH_TRY(job->table->header ? choose_by_headings(job) : choose_without_header(job));
    }
    size_t measured = literal ? columns->count : find_measurements(columns);
    if (measured < columns->count && like)
        return WH_FAIL(WHET_BAD_FILE,
                       "column %zu of %s holds measurements, and the training list has classes; "
                       "pass --task regress or --task classify (in C, task)",
                       measured + 1, job->table->path);
    if (measured < columns->count)
        WH_TRY(wh_note(job->reading->dataset,
                       "column %zu holds measurements; if each value is a class, pass --task "
                       "classify (in C, task)",
                       measured + 1));
    columns->numbers |= measured < columns->count;
    columns->ticked &= !columns->numbers;
    return measured < columns->count && !columns->headed ? choose_numbers(job, NULL) : WHET_OK;
}

whet_status wh_choose_columns(wh_columns *columns, wh_reading *reading, const wh_table *table,
                              const wh_columns *like)
{
    chooser job = {columns, reading, table, (uint32_t)(table->end - table->body)};
    WH_NEW(columns->items, table->rows.width);
    columns->count = table->rows.width;
    wh_count_cells(columns->items, table);
    size_t pictures = 0;
    for (size_t i = 0; i < columns->count; i++) {
        wh_column *column = &columns->items[i];
        pictures += column->images > 0 && column->images == column->filled;
        column->chosen = column->filled > column->images;
    }
    find_split_column(&job);
    if (count_chosen(columns, NULL) == 0)
        return pictures ? WH_FAIL(WHET_UNSUPPORTED,
                                  "%s pairs images with images; whet finds masks by their folder "
                                  "and name, so put them in masks/, beside images/",
                                  table->path)
                        : WHET_OK;
    WH_TRY(choose(&job, like));
    const char *name = wh_short_path(reading->dataset, table->path);
    wh_name_list chosen = chosen_names(columns);
    if (columns->split_column != SIZE_MAX)
        WH_TRY(wh_note(reading->dataset, "%s: column %zu gives each image's split", name,
                       columns->split_column + 1));
    return wh_note(reading->dataset, "%s: %s %s", name,
                   columns->numbers   ? "the numbers to predict are under"
                   : columns->ticked  ? "each class has a column:"
                   : chosen.count > 1 ? "the labels are in the columns"
                                      : "the labels are in the column",
                   chosen.text);
}
