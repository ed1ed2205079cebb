/* The file that names the classes of masks. A line is a name, perhaps with a number, three numbers
 * or #rrggbb before or after it: "road", "128 64 128 road", "road:128,64,128::" or "1, road". */
#include "data/layouts/masks/legend.h"

#include "data/layouts/masks/code.h"

#define GAPS " \t,;:"

static const char plain_names[] = "classes.txt class_names.txt labels.txt";
static const char table_names[] =
    "labelmap.txt label_colors.txt class_dict.csv label_class_dict.csv _classes.csv classes.csv";

static bool is_number(const char *word, size_t length)
{
    return length <= 5 && strspn(word, "0123456789") >= length;
}

/* Leaves the name NULL unless the line has both a name and a value. */
static whet_status split_line(wh_legend_entry *entry, wh_pool *pool)
{
    uint32_t numbers[4];
    size_t count = 0;
    const char *start = NULL;
    const char *end = NULL;
    const char *colour = NULL;
    size_t length;
    for (const char *at = entry->line; *(at += strspn(at, GAPS)); at += length) {
        length = strcspn(at, GAPS);
        if (length == 7 && *at == '#' && strspn(at + 1, "0123456789abcdefABCDEF") == 6) {
            colour = at + 1;
        } else if (is_number(at, length)) {
            numbers[count % 4] = (uint32_t)strtoul(at, NULL, 10);
            count++;
        } else {
            start = start ? start : at;
            end = at + length;
        }
    }
    if (!start || count > 4 || (!colour && count != 1 && count < 3))
        return WHET_OK;
    /* Of four numbers, the first is the class's own. */
    const uint32_t *rgb = numbers + (count == 4);
    entry->value = colour ? wh_value_of_colour((uint32_t)strtoul(colour, NULL, 16) & 0xffffff)
                   : count == 1
                       ? numbers[0]
                       : wh_value_of_colour((rgb[0] << 16 | rgb[1] << 8 | rgb[2]) & 0xffffff);
    char *name = wh_pool_allocate(pool, (size_t)(end - start) + 1, 1);
    entry->name = name ? memcpy(name, start, (size_t)(end - start)) : NULL;
    return name ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status read_lines(wh_legend *legend, wh_pool *pool, char *text)
{
    char *rest;
    legend->has_values = true;
    for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
        line += strspn(line, " \t");
        for (size_t end = strlen(line); end > 0 && strchr(" \t", line[end - 1]); end--)
            line[end - 1] = '\0';
        if (!*line)
            continue;
        wh_legend_entry entry = {.line = wh_pool_text(pool, line)};
        if (!entry.line)
            return WHET_OUT_OF_MEMORY;
        WH_TRY(split_line(&entry, pool));
        /* A table opens with a header or a comment. */
        if (!entry.name && !legend->is_plain && legend->entries.count == 0)
            continue;
        legend->has_values &= entry.name != NULL;
        if (legend->entries.count == WH_MAX_MASK_CLASSES)
            return WH_FAIL(WHET_BAD_FILE, "%s must name from 1 to %d classes, one a line",
                           legend->path, WH_MAX_MASK_CLASSES);
        if (!WH_PUSH(legend->entries, entry))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

whet_status wh_read_legend(wh_legend *legend, wh_reading *reading, const wh_folder *home)
{
    for (int plain = 1; plain >= 0 && !legend->path; plain--) {
        legend->is_plain = plain;
        for (const wh_folder *at = home; at && !legend->path; at = at->parent)
            legend->path = wh_find_file(at, plain ? plain_names : table_names);
    }
    if (!legend->path)
        return WHET_OK;
    char *text;
    WH_TRY(wh_read_text(&text, legend->path, reading->options->encoding));
    whet_status status = read_lines(legend, &reading->dataset->pool, text);
    free(text);
    WH_TRY(status);
    if (legend->is_plain && legend->entries.count == 0)
        return WH_FAIL(WHET_BAD_FILE, "%s must name from 1 to %d classes, one a line", legend->path,
                       WH_MAX_MASK_CLASSES);
    if (!legend->is_plain && !legend->has_values)
        legend->entries.count = 0;
    legend->has_values &= legend->entries.count > 0;
    return legend->entries.count ? wh_mark_used(reading, legend->path) : WHET_OK;
}
