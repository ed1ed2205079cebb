/* Reading all of a data set's masks, to learn which values they hold. */
#include "data/layouts/masks/survey.h"

#include "core/parallel.h"
#include "core/random.h"
#include "data/layouts/skip_bad.h"

/* Room for every grey level. A JPEG has many more colours, of which the commonest are enough. */
enum { MOST_VALUES = 1 << 16, SLOTS = 2 * MOST_VALUES, COLOURS_PER_MASK = 256 };

/* How far a JPEG's noise may set neighbours of one class apart. */
enum { NOISE = 6 };

typedef struct histogram {
    WH_LIST(wh_value_count) counts;
    uint32_t *slots; /* a hash table of places in `counts`, from 1 */
    wh_value_count overflow;
} histogram;

/* NULL if memory ran out. */
static wh_value_count *count_of(histogram *table, uint32_t value)
{
    size_t slot = (value & WH_COLOURED ? wh_mix(0, value) : value) % SLOTS;
    for (; table->slots[slot]; slot = (slot + 1) % SLOTS)
        if (table->counts.items[table->slots[slot] - 1].value == value)
            return &table->counts.items[table->slots[slot] - 1];
    if (table->counts.count == MOST_VALUES)
        return &table->overflow;
    if (!WH_PUSH(table->counts, ((wh_value_count){.value = value, .colour = value})))
        return NULL;
    table->slots[slot] = (uint32_t)table->counts.count;
    return &table->counts.items[table->counts.count - 1];
}

static bool is_like(uint32_t a, uint32_t b, bool lossy)
{
    return a == b || (lossy && wh_value_distance(a, b, false) <= NOISE);
}

static whet_status count_row(histogram *table, uint32_t *const *rows, int width, bool lossy)
{
    wh_value_count *count = NULL;
    for (int x = 0; x < width; x++) {
        uint32_t value = rows[1][x];
        if ((!count || count->value != value) && !(count = count_of(table, value)))
            return WHET_OUT_OF_MEMORY;
        count->pixels++;
        count->inner += is_like(value, rows[0][x], lossy) && is_like(value, rows[2][x], lossy) &&
                        is_like(value, rows[1][WH_MAX(x - 1, 0)], lossy) &&
                        is_like(value, rows[1][WH_MIN(x + 1, width - 1)], lossy);
    }
    return WHET_OK;
}

static whet_status count_mask(histogram *table, const wh_decoded *mask, uint32_t *checksum)
{
    size_t width = (size_t)mask->image->width;
    int height = mask->image->height;
    uint32_t *ring;
    WH_NEW(ring, 3 * width);
    wh_read_values(ring, mask, 0, false);
    whet_status status = WHET_OK;
    uint64_t hash = 0;
    for (int y = 0; status == WHET_OK && y < height; y++) {
        uint32_t *rows[3];
        for (int i = 0; i < 3; i++)
            rows[i] = ring + (size_t)(WH_MIN(WH_MAX(y + i - 1, 0), height - 1) % 3) * width;
        if (y + 1 < height)
            wh_read_values(rows[2], mask, y + 1, false);
        hash = wh_hash(hash, rows[1], width * sizeof *ring);
        status = count_row(table, rows, (int)width, mask->lossy);
    }
    *checksum = (uint32_t)hash;
    free(ring);
    return status;
}

static int commonest_first(const void *left, const void *right)
{
    const wh_value_count *a = left;
    const wh_value_count *b = right;
    return a->pixels != b->pixels ? (a->pixels < b->pixels) - (a->pixels > b->pixels)
                                  : (a->value > b->value) - (a->value < b->value);
}

static whet_status keep_counts(wh_mask_summary *summary, histogram *table, const wh_decoded *mask)
{
    wh_value_count *counts = table->counts.items;
    size_t count = table->counts.count;
    if (!counts)
        return WHET_OK;
    if (mask->image->format != WHET_PIXEL_GREY && count > COLOURS_PER_MASK) {
        qsort(counts, count, sizeof *counts, commonest_first);
        count = COLOURS_PER_MASK;
    }
    for (size_t i = 0; mask->palette_size && i < count; i++)
        counts[i].colour = wh_value_of_colour(mask->palette[counts[i].value & 0xff]);
    WH_NEW(summary->values, count);
    memcpy(summary->values, counts, count * sizeof *counts);
    summary->count = count;
    return WHET_OK;
}

static whet_status summarise(wh_mask_summary *summary, histogram *table, wh_decoded *mask)
{
    WH_TRY(wh_mask_load(mask, summary->sample->mask));
    /* An image that cannot be read is reported with the others. */
    wh_image_header image;
    wh_read_image_header(&image, summary->sample->path);
    summary->image_orientation = image.size.orientation;
    summary->width = mask->image->width;
    summary->height = mask->image->height;
    summary->orientation = mask->orientation;
    summary->lossy = mask->lossy;
    summary->indexed = mask->palette_size > 0;
    WH_NEW(table->slots, SLOTS);
    WH_TRY(count_mask(table, mask, &summary->sample->mask_checksum));
    return keep_counts(summary, table, mask);
}

typedef struct surveyor {
    wh_survey *survey;
    const whet_dataset *dataset;
} surveyor;

static whet_status survey_one(void *user, size_t index)
{
    const surveyor *job = user;
    wh_mask_summary *summary = &job->survey->masks[index];
    histogram table = {0};
    wh_decoded mask = {0};
    whet_status status = summary->sample->mask ? summarise(summary, &table, &mask) : WHET_OK;
    whet_image_free(mask.image);
    free(table.slots);
    free(table.counts.items);
    return wh_may_skip(job->dataset, status) ? WHET_OK : status;
}

static bool repeats_a_colour(const wh_mask_summary *mask)
{
    for (size_t i = 0; i < mask->count; i++)
        for (size_t j = 0; j < i; j++)
            if (mask->values[i].colour == mask->values[j].colour)
                return true;
    return false;
}

/* A palette's indices are class numbers, unless a tool has made each file a palette of its own, or
 * other files hold the same colours without one. In `seen`, a colour's `inner` is its index plus 1,
 * and `pixels` is set once a file without a palette has it. */
static whet_status judge_palettes(wh_survey *survey, histogram *seen)
{
    bool plain = false;
    for (const wh_mask_summary *mask = survey->masks; mask < survey->masks + survey->mask_count;
         mask++) {
        if (mask->indexed && repeats_a_colour(mask)) {
            survey->by_colour = false;
            return WHET_OK;
        }
        for (size_t i = 0; i < mask->count; i++) {
            wh_value_count *colour = count_of(seen, mask->values[i].colour);
            if (!colour)
                return WHET_OUT_OF_MEMORY;
            uint64_t index = mask->values[i].value + 1;
            survey->by_colour |= mask->indexed ? colour->inner && colour->inner != index
                                               : (colour->value & WH_COLOURED) != 0;
            colour->inner = mask->indexed ? index : colour->inner;
            colour->pixels |= !mask->indexed;
            plain |= !mask->indexed;
        }
    }
    for (size_t i = 0; i < seen->counts.count; i++)
        plain &= seen->counts.items[i].pixels != 0;
    survey->by_colour |= plain;
    return WHET_OK;
}

static int by_value(const void *left, const void *right)
{
    uint32_t a = ((const wh_value_count *)left)->value;
    uint32_t b = ((const wh_value_count *)right)->value;
    return (a > b) - (a < b);
}

static whet_status add_up(wh_survey *survey, histogram *all)
{
    WH_NEW(all->slots, SLOTS);
    WH_TRY(judge_palettes(survey, all));
    memset(all->slots, 0, SLOTS * sizeof *all->slots);
    all->counts.count = 0;
    for (const wh_mask_summary *mask = survey->masks; mask < survey->masks + survey->mask_count;
         mask++) {
        for (wh_value_count *own = mask->values; own < mask->values + mask->count; own++) {
            own->value = survey->by_colour ? own->colour : own->value;
            wh_value_count *sum = count_of(all, own->value);
            if (!sum)
                return WHET_OUT_OF_MEMORY;
            sum->pixels += own->pixels;
            sum->inner += own->inner;
        }
        survey->pixels += (uint64_t)mask->width * (uint64_t)mask->height;
        survey->lossy |= mask->lossy;
    }
    if (all->counts.items)
        qsort(all->counts.items, all->counts.count, sizeof *all->counts.items, by_value);
    return WHET_OK;
}

whet_status wh_survey_masks(wh_survey *survey, whet_dataset *dataset, int threads)
{
    WH_NEW(survey->masks, wh_sample_count(dataset));
    for (int split = 0; split < WH_SPLITS; split++)
        for (size_t i = 0; i < dataset->splits[split].count; i++)
            survey->masks[survey->mask_count++].sample = &dataset->splits[split].items[i];
    WH_TRY(wh_parallel_for(survey->mask_count, threads, survey_one, &(surveyor){survey, dataset}));
    histogram all = {0};
    whet_status status = add_up(survey, &all);
    free(all.slots);
    survey->values = all.counts.items;
    survey->count = all.counts.count;
    return status;
}

void wh_survey_release(wh_survey *survey)
{
    for (size_t i = 0; i < survey->mask_count; i++)
        free(survey->masks[i].values);
    free(survey->masks);
    free(survey->values);
}

const char *wh_find_holder(const wh_survey *survey, uint32_t value)
{
    for (size_t i = 0; i < survey->mask_count; i++)
        for (size_t j = 0; j < survey->masks[i].count; j++)
            if (survey->masks[i].values[j].value == value)
                return survey->masks[i].sample->mask;
    return "a mask";
}
