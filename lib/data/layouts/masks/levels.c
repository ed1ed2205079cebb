/* Decides what the values of masks stand for: class numbers, or a few grey levels or colours,
 * perhaps with soft edges between them. */
#include "data/layouts/masks/levels.h"

/* Grey levels are for the eye, and so lie well apart. Class numbers follow each other. */
enum { LEAST_GAP = 8, LEAST_TOP_LEVEL = 32, MOST_COLOURS = 256 };

enum { WHITE = UINT8_MAX };

typedef struct decision {
    whet_dataset *dataset;
    const wh_survey *survey;
    const wh_legend *legend;
    int ignore_label;   /* the option */
    wh_mask_code *code; /* its levels are the values in question, with no classes yet */
} decision;

static uint32_t level(const decision *job, size_t index)
{
    return job->code->levels[index].value;
}

static bool has_level(const decision *job, uint32_t value)
{
    for (size_t i = 0; i < job->code->count; i++)
        if (level(job, i) == value)
            return true;
    return false;
}

/* The highest level but a 255 that may be the ignore label; 0 if there is none. */
static uint32_t top_level(const decision *job)
{
    size_t count = job->code->count;
    count -= count && job->ignore_label < 0 && level(job, count - 1) == WHITE;
    return count ? level(job, count - 1) : 0;
}

static int distance_to_levels(const decision *job, uint32_t value)
{
    int least = INT_MAX;
    for (size_t i = 0; i < job->code->count; i++)
        least = WH_MIN(least, wh_value_distance(value, level(job, i), job->code->deep));
    return least;
}

static int by_value(const void *left, const void *right)
{
    uint32_t a = ((const wh_mask_level *)left)->value;
    uint32_t b = ((const wh_mask_level *)right)->value;
    return (a > b) - (a < b);
}

static void take_all_values(const decision *job)
{
    job->code->count = 0;
    for (size_t i = 0; i < job->survey->count; i++)
        if ((int64_t)job->survey->values[i].value != job->ignore_label)
            job->code->levels[job->code->count++].value = job->survey->values[i].value;
}

/* ---- Soft edges ---- */

/* The value that fills the most area and lies apart from those taken, or NULL. Without `filled` it
 * need fill none, as a thin crack does not. */
static const wh_value_count *next_peak(const decision *job, int gap, bool filled)
{
    const wh_value_count *best = NULL;
    for (size_t i = 0; i < job->survey->count; i++) {
        const wh_value_count *own = &job->survey->values[i];
        bool better = !best || (filled ? own->inner > best->inner : own->pixels > best->pixels);
        if (better && (!filled || (own->inner >= 4 && 4 * own->inner >= own->pixels)) &&
            distance_to_levels(job, own->value) >= gap)
            best = own;
    }
    return best;
}

static void take_peaks(const decision *job)
{
    wh_mask_code *code = job->code;
    const wh_value_count *peak;
    code->count = 0;
    while (code->count < MOST_COLOURS &&
           (peak = next_peak(job, job->survey->lossy ? WH_NEAR : LEAST_GAP, true)))
        code->levels[code->count++].value = peak->value;
    int farthest = 0;
    for (size_t i = 0; code->count == 1 && i < job->survey->count; i++)
        farthest = WH_MAX(farthest, distance_to_levels(job, job->survey->values[i].value));
    if (farthest > 2 * WH_NEAR && (peak = next_peak(job, farthest - LEAST_GAP, false)))
        code->levels[code->count++].value = peak->value;
    /* A JPEG may leave black and white a little off. */
    for (size_t i = 0; job->survey->lossy && i < code->count; i++)
        for (uint32_t pure = 0; pure <= WHITE; pure += WHITE)
            if (wh_value_distance(level(job, i), pure, false) < LEAST_GAP)
                code->levels[i].value = pure;
    qsort(code->levels, code->count, sizeof *code->levels, by_value);
}

/* Leaves the peaks as the levels if the other values are blends of them, and else all values. */
static whet_status find_soft_edges(const decision *job)
{
    const wh_survey *survey = job->survey;
    wh_value_count blends = {0};
    size_t kinds = 0;
    uint64_t near = 0;
    bool dark = false;
    bool bright = false;
    take_peaks(job);
    for (const wh_value_count *own = survey->values; own < survey->values + survey->count; own++) {
        int distance = distance_to_levels(job, own->value);
        near += distance <= WH_NEAR ? own->pixels : 0;
        if (distance == 0 || own->value == WHITE)
            continue;
        kinds++;
        blends.pixels += own->pixels;
        blends.inner += own->inner;
        *(wh_value_distance(own->value, 0, job->code->deep) < WHITE / 2 ? &dark : &bright) = true;
    }
    bool coloured = survey->values[survey->count - 1].value & WH_COLOURED;
    bool many = kinds >= 8 || (!coloured && kinds >= 3 && 4 * blends.pixels < survey->pixels);
    job->code->soft = survey->lossy ||
                      (many && 4 * blends.inner < blends.pixels && (coloured || (dark && bright)));
    if (job->code->soft && 2 * near < survey->pixels)
        return WH_FAIL(
            WHET_BAD_FILE,
            "files such as %s look like photos or depth maps, not masks: they have %zu "
            "values and few even areas. If folders are the classes, pass --task classify "
            "(in C, task)",
            survey->masks[0].sample->mask, survey->count);
    if (survey->lossy && job->code->count < 2 && survey->count > 1)
        return WH_FAIL(WHET_BAD_FILE,
                       "masks such as %s are lossy files, whose noise hides class numbers; save "
                       "them as PNG from their source",
                       survey->masks[0].sample->mask);
    if (!job->code->soft)
        take_all_values(job);
    return WHET_OK;
}

/* ---- The readings, in the order in which they are tried. Each adds classes if it fits. ---- */

static whet_status add_named_classes(const decision *job, bool whole_lines)
{
    for (size_t i = 0; i < job->legend->entries.count; i++) {
        const wh_legend_entry *entry = &job->legend->entries.items[i];
        WH_TRY(wh_add_class(job->dataset, whole_lines ? entry->line : entry->name));
    }
    return WHET_OK;
}

static whet_status use_code(const decision *job, const char *what)
{
    whet_dataset *dataset = job->dataset;
    wh_name_list pairs = {0};
    dataset->mask_code = job->code;
    dataset->ignore_label = job->ignore_label;
    for (size_t i = 0; i < job->code->count; i++) {
        uint16_t class = job->code->levels[i].class;
        char pair[96];
        snprintf(pair, sizeof pair, class == WH_IGNORED ? "%s is %s" : "%s is '%.64s'",
                 wh_name_value(level(job, i)).text,
                 class == WH_IGNORED ? "left out" : dataset->classes.items[class]);
        wh_list_name(&pairs, pair);
    }
    return wh_note(dataset, "the masks hold %s%s: %s", what,
                   job->code->soft ? ", with soft edges" : "", pairs.text);
}

/* The legend gives each class's value. */
static whet_status read_by_legend(const decision *job)
{
    const wh_legend *legend = job->legend;
    bool in_order = legend->is_plain;
    for (size_t i = 0; i < legend->entries.count; i++)
        in_order &= legend->entries.items[i].value == i;
    if (!legend->has_values || in_order)
        return WHET_OK;
    for (size_t i = 0; i < job->code->count; i++) {
        int nearest = job->survey->lossy ? WH_NEAR : 1;
        job->code->levels[i].class = WH_IGNORED;
        for (size_t j = 0; j < legend->entries.count; j++) {
            int distance = wh_value_distance(level(job, i), legend->entries.items[j].value, false);
            if (distance < nearest) {
                nearest = distance;
                job->code->levels[i].class = (uint16_t)j;
            }
        }
        if (job->code->levels[i].class == WH_IGNORED && level(job, i) != WHITE)
            return WHET_OK;
    }
    WH_TRY(add_named_classes(job, false));
    return use_code(job, "the values that their class names come with");
}

static bool holds_both(const wh_mask_summary *mask, uint32_t a, uint32_t b)
{
    int found = 0;
    for (size_t i = 0; i < mask->count; i++)
        found += mask->values[i].value == a || mask->values[i].value == b;
    return found == 2;
}

/* Black and white. Some files may have 1 for white, as those of one bit do. */
static whet_status read_as_binary(const decision *job)
{
    size_t named = job->legend->entries.count;
    if (job->ignore_label >= 0 || named > 2 || !has_level(job, WHITE) || top_level(job) > 1)
        return WHET_OK;
    for (size_t i = 0; i < job->survey->mask_count; i++)
        if (!job->code->soft && holds_both(&job->survey->masks[i], 1, WHITE))
            return WHET_OK;
    for (size_t i = 0; i < job->code->count; i++)
        job->code->levels[i].class = level(job, i) != 0;
    if (named < 2)
        WH_TRY(wh_add_class(job->dataset, named ? "background" : "0"));
    WH_TRY(named ? add_named_classes(job, job->legend->is_plain) : wh_add_class(job->dataset, "1"));
    if (top_level(job) == 1)
        WH_TRY(wh_warn(job->dataset,
                       "some masks hold 1 and others 255, and both are read as one class; if 255 "
                       "marks pixels to leave out, pass --ignore-label 255 (in C, ignore_label)"));
    return use_code(job, "black and white");
}

static bool are_levels_apart(const decision *job)
{
    for (size_t i = 1; i < job->code->count; i++)
        if (level(job, i) - level(job, i - 1) < LEAST_GAP)
            return false;
    return top_level(job) >= LEAST_TOP_LEVEL;
}

static whet_status add_numbered_classes(const decision *job, uint32_t top)
{
    if (top >= WH_MAX_MASK_CLASSES)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s holds the value %u, over the limit of %d classes; if it marks pixels to "
                       "leave out, pass --ignore-label %u",
                       wh_find_holder(job->survey, top), top, WH_MAX_MASK_CLASSES, top);
    for (uint32_t i = 0; i <= top; i++)
        WH_TRY(wh_add_class(job->dataset, wh_name_value(i).text));
    return WHET_OK;
}

static whet_status read_as_numbers(const decision *job)
{
    size_t named = job->legend->entries.count;
    uint32_t top = top_level(job);
    bool lacks_background = named == 1 && top == 1;
    if (job->code->soft || (top & WH_COLOURED) ||
        (named ? top >= named + lacks_background : are_levels_apart(job)))
        return WHET_OK;
    if (lacks_background)
        WH_TRY(wh_add_class(job->dataset, "background"));
    WH_TRY(named ? add_named_classes(job, job->legend->is_plain) : add_numbered_classes(job, top));
    job->dataset->ignore_label = wh_ignore_label(job->dataset, job->ignore_label);
    return wh_note(job->dataset, "the masks hold class numbers");
}

/* Pascal VOC's colours, which many tools draw with, each have a class number. */
static whet_status read_as_voc_colours(const decision *job)
{
    size_t named = job->legend->entries.count;
    uint32_t top = 0;
    if (!(top_level(job) & WH_COLOURED))
        return WHET_OK;
    for (size_t i = 0; i < job->code->count; i++) {
        uint32_t index = 0;
        while (index <= WHITE && wh_value_of_colour(whet_class_colour(index)) != level(job, i))
            index++;
        bool ignored = (int)index == (job->ignore_label < 0 ? WHITE : job->ignore_label);
        if (!ignored && index >= (named ? named : LEAST_TOP_LEVEL))
            return WHET_OK;
        job->code->levels[i].class = ignored ? WH_IGNORED : (uint16_t)index;
        top = ignored ? top : WH_MAX(top, index);
    }
    WH_TRY(named ? add_named_classes(job, job->legend->is_plain) : add_numbered_classes(job, top));
    return use_code(job, "Pascal VOC's colours");
}

/* Each level is a class: named after it, or by the legend's lines in order. */
static whet_status read_as_levels(const decision *job)
{
    wh_mask_code *code = job->code;
    const wh_legend *legend = job->legend;
    size_t named = legend->entries.count;
    uint32_t top = top_level(job);
    bool coloured = top & WH_COLOURED;
    bool white_is_ignored = named && named + 1 == code->count && level(job, named) == WHITE;
    size_t count = code->count - white_is_ignored;
    bool lacks_background = named == 1 && count == 2;
    bool from_one = !coloured && level(job, 0) == 1 && top == count;
    bool fits = coloured ? count == 2 && level(job, 0) == 0 : are_levels_apart(job) || from_one;
    if (named && (!fits || named + lacks_background != count || !legend->is_plain))
        return WHET_OK;
    if (count > MOST_COLOURS)
        return WH_FAIL(WHET_BAD_FILE, "the masks hold %zu colours, over the limit of %d", count,
                       MOST_COLOURS);
    if (lacks_background)
        WH_TRY(wh_add_class(job->dataset, "background"));
    WH_TRY(add_named_classes(job, true));
    for (size_t i = 0; i < code->count; i++) {
        code->levels[i].class = i < count ? (uint16_t)i : WH_IGNORED;
        if (!named)
            WH_TRY(wh_add_class(job->dataset, wh_name_value(level(job, i)).text));
    }
    if (named && from_one)
        WH_TRY(wh_warn(job->dataset,
                       "no mask holds 0, so 1 is read as the first class in %s; if %u marks pixels "
                       "to leave out, pass --ignore-label %u (in C, ignore_label)",
                       legend->path, top, top));
    return use_code(job, coloured ? "colours" : "grey levels");
}

static whet_status refuse_legend(const decision *job)
{
    uint32_t top = top_level(job);
    if (!(top & WH_COLOURED) && !job->code->soft) {
        WH_TRY(add_named_classes(job, true));
        return wh_refuse_value(job->dataset, wh_find_holder(job->survey, top), top);
    }
    wh_name_list values = {0};
    for (size_t i = 0; i < job->code->count; i++) {
        bool listed = false;
        for (size_t j = 0; job->legend->has_values && j < job->legend->entries.count; j++)
            listed |= job->legend->entries.items[j].value == level(job, i);
        if (!listed)
            wh_list_name(&values, wh_name_value(level(job, i)).text);
    }
    return WH_FAIL(WHET_BAD_FILE,
                   "the masks hold %s, and %s does not say whose those are; write each class's "
                   "colour or value after its name, as in 'road #804080' or 'road 128'",
                   values.text, job->legend->path);
}

whet_status wh_choose_mask_code(whet_dataset *dataset, const wh_survey *survey,
                                const wh_legend *legend, int ignore_label)
{
    static whet_status (*const readings[])(const decision *job) = {
        read_by_legend, read_as_binary, read_as_numbers, read_as_voc_colours, read_as_levels};
    wh_mask_code *code = wh_pool_allocate(&dataset->pool, 1, sizeof *code);
    if (!code ||
        !(code->levels = wh_pool_allocate(&dataset->pool, survey->count + 1, sizeof *code->levels)))
        return WHET_OUT_OF_MEMORY;
    decision job = {dataset, survey, legend, ignore_label, code};
    code->by_colour = survey->by_colour;
    take_all_values(&job);
    uint32_t top = top_level(&job);
    code->deep = top > WH_MAX_MASK_CLASSES && !(top & WH_COLOURED);
    /* Values that the legend accounts for are no soft edges, however thin their areas. */
    if (!survey->lossy)
        WH_TRY(read_by_legend(&job));
    if (!dataset->classes.count && survey->count && (survey->lossy || top >= legend->entries.count))
        WH_TRY(find_soft_edges(&job));
    for (size_t i = 0; i < WH_COUNT(readings) && !dataset->classes.count; i++)
        WH_TRY(readings[i](&job));
    return dataset->classes.count ? WHET_OK : refuse_legend(&job);
}
