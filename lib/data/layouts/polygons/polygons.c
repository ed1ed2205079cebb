/* Makes samples with outlines into samples with masks, and counts the classes in those. */
#include "data/layouts/polygons/polygons.h"

#include "core/parallel.h"
#include "core/random.h"
#include "data/layouts/classes.h"

enum { MOST_CLASSES = 4096 };

static bool is_learnt(const wh_annotated_box *box)
{
    return box->object.kind == WHET_BOX_ORDINARY && box->outline_count > 0;
}

/* A box stands in for an outline that is missing. */
static whet_status add_outlines(wh_collection *all, wh_drawing *drawing,
                                const wh_annotated_box *box)
{
    const wh_image_size *frame = &drawing->frame;
    for (size_t i = 0; i < box->outline_count; i++) {
        wh_outline outline = all->outlines.items[box->first_outline + i];
        double size[2] = {outline.size[0], outline.size[1]};
        if (outline.runs && !wh_has_shape(size, frame->width, frame->height))
            return WH_FAIL(WHET_BAD_FILE, "%s, line %u: the RLE is %dx%d, and its image is %dx%d",
                           all->images.items[box->image].file, box->line, outline.size[0],
                           outline.size[1], frame->width, frame->height);
        outline.label = is_learnt(box) ? box->object.label : WH_IGNORED;
        drawing->outlines[drawing->count++] = outline;
    }
    if (box->outline_count)
        return WHET_OK;
    const float *at = box->object.box;
    float corners[] = {at[0], at[1], at[2], at[1], at[2], at[3], at[0], at[3]};
    const float *points = wh_pool_copy(&all->reading->dataset->pool, corners, sizeof corners);
    drawing->outlines[drawing->count++] =
        (wh_outline){points, .count = WH_COUNT(corners), .label = WH_IGNORED};
    return points ? WHET_OK : WHET_OUT_OF_MEMORY;
}

whet_status wh_add_drawing(wh_collection *all, wh_sample *sample, wh_drawing drawing,
                           const wh_annotated_box *boxes, size_t count)
{
    size_t room = 0;
    for (size_t i = 0; i < count; i++)
        room += WH_MAX(boxes[i].outline_count, 1);
    drawing.outlines = wh_pool_allocate(&all->reading->dataset->pool, room, sizeof(wh_outline));
    if (!drawing.outlines)
        return WHET_OUT_OF_MEMORY;
    /* What is ignored lies under all that is learnt. */
    for (int learnt = 0; learnt < 2; learnt++)
        for (size_t i = 0; i < count; i++)
            if (is_learnt(&boxes[i]) == learnt)
                WH_TRY(add_outlines(all, &drawing, &boxes[i]));
    sample->drawing = (uint32_t)all->drawings.count;
    return WH_PUSH(all->drawings, drawing) ? WHET_OK : WHET_OUT_OF_MEMORY;
}

static whet_status read_drawn(const whet_dataset *dataset, const wh_sample *sample,
                              wh_example *example)
{
    WH_TRY(wh_image_load(&example->image, sample->path, NULL));
    WH_TRY(wh_check_sample_size(sample, example->image->width, example->image->height));
    return wh_rasterise(&example->mask, &dataset->drawings[sample->drawing]);
}

/* `becomes` gets the class in masks of each name that the files have. */
static whet_status put_background_first(whet_dataset *dataset, int32_t *becomes)
{
    size_t count = dataset->classes.count;
    const char **read = wh_pool_copy(&dataset->pool, dataset->classes.items, count * sizeof *read);
    int32_t *moved = wh_pool_allocate(&dataset->pool, count + 1, sizeof *moved);
    if (!read || !moved)
        return WHET_OUT_OF_MEMORY;
    if (!dataset->classes_are_listed)
        WH_TRY(wh_settle_classes(dataset));
    wh_text_list settled = dataset->classes;
    dataset->classes = (wh_text_list){0};
    whet_status status = wh_match_names(becomes, read, count, settled.items, settled.count);
    if (status == WHET_OK)
        status = wh_add_class(dataset, "background");
    for (size_t i = 0; status == WHET_OK && i < settled.count; i++) {
        const char *name = settled.items[i];
        if (wh_is_one_of(name, strlen(name), "background _background_ __background__"))
            continue;
        bool is_class = strcmp(name, "__ignore__") != 0;
        moved[i] = is_class ? (int32_t)dataset->classes.count : WH_IGNORED;
        status = is_class ? wh_add_class(dataset, name) : WHET_OK;
    }
    moved[settled.count] = WH_IGNORED;
    for (size_t i = 0; status == WHET_OK && i < count; i++)
        becomes[i] = moved[becomes[i]];
    free(settled.items);
    return status;
}

static whet_status settle_classes(wh_collection *all)
{
    whet_dataset *dataset = all->reading->dataset;
    if (dataset->classes.count >= MOST_CLASSES)
        return WH_FAIL(WHET_UNSUPPORTED, "%s has %zu classes, and masks can have %d", dataset->root,
                       dataset->classes.count + 1, MOST_CLASSES);
    int32_t *becomes = wh_pool_allocate(&dataset->pool, dataset->classes.count, sizeof *becomes);
    if (!becomes)
        return WHET_OUT_OF_MEMORY;
    WH_TRY(put_background_first(dataset, becomes));
    for (size_t i = 0; i < all->drawings.count; i++) {
        const wh_drawing *drawing = &all->drawings.items[i];
        for (wh_outline *own = drawing->outlines; own < drawing->outlines + drawing->count; own++)
            own->label = own->label == WH_IGNORED ? WH_IGNORED : becomes[own->label];
    }
    return WHET_OK;
}

typedef struct class_area {
    int32_t label;
    uint32_t pixels;
} class_area;

/* One split's masks. For each, the background and every class that it has an outline of. */
typedef struct census {
    const whet_dataset *dataset;
    wh_sample_list *samples;
    WH_LIST(class_area) *areas;
} census;

static void count_pixels(uint32_t *pixels, size_t classes, const whet_image *mask)
{
    for (int y = 0; y < mask->height; y++) {
        const uint16_t *row = wh_mask_row(mask, y);
        for (int x = 0, start = 0; x < mask->width; start = x) {
            while (x < mask->width && row[x] == row[start])
                x++;
            pixels[WH_MIN(row[start], classes)] += (uint32_t)(x - start);
        }
    }
}

static uint32_t checksum_of(const wh_drawing *drawing)
{
    uint64_t hash = 0;
    for (const wh_outline *own = drawing->outlines; own < drawing->outlines + drawing->count; own++)
        hash = wh_hash(wh_mix(hash, (uint64_t)own->label),
                       own->points ? (const void *)own->points : own->runs,
                       own->count * sizeof *own->runs);
    return (uint32_t)hash;
}

static whet_status count_mask(void *user, size_t index)
{
    const census *job = user;
    wh_sample *sample = &job->samples->items[index];
    const wh_drawing *drawing = &job->dataset->drawings[sample->drawing];
    size_t classes = job->dataset->classes.count;
    uint32_t *pixels;
    WH_NEW(pixels, classes + 1);
    whet_image *mask;
    whet_status status = wh_rasterise(&mask, drawing);
    if (status == WHET_OK)
        count_pixels(pixels, classes, mask);
    for (size_t i = 0; status == WHET_OK && i <= drawing->count; i++) {
        int32_t label = i ? drawing->outlines[i - 1].label : 0;
        if (label == WH_IGNORED || pixels[label] == UINT32_MAX)
            continue;
        if (!WH_PUSH(job->areas[index], ((class_area){label, pixels[label]})))
            status = WHET_OUT_OF_MEMORY;
        pixels[label] = UINT32_MAX;
    }
    sample->mask_checksum = checksum_of(drawing);
    whet_image_free(mask);
    free(pixels);
    return status;
}

static whet_status label_samples(whet_dataset *dataset, const census *job, wh_name_list *unseen)
{
    for (size_t i = 0; i < job->samples->count; i++) {
        wh_sample *sample = &job->samples->items[i];
        sample->label_count = sample->object_count = 0;
        for (size_t j = 0; j < job->areas[i].count; j++) {
            class_area area = job->areas[i].items[j];
            if (job->samples == &dataset->splits[WHET_SPLIT_TRAIN])
                dataset->class_pixels[area.label] += area.pixels;
            if (area.pixels) {
                WH_TRY(wh_add_label(dataset, sample, area.label));
            } else if (area.label) {
                char place[200];
                snprintf(place, sizeof place, "%.60s in %.120s", dataset->classes.items[area.label],
                         wh_short_path(dataset, sample->path));
                wh_list_name(unseen, place);
            }
        }
    }
    return WHET_OK;
}

static whet_status count_split(whet_dataset *dataset, wh_sample_list *samples, wh_name_list *unseen)
{
    census job = {.dataset = dataset, .samples = samples};
    WH_NEW(job.areas, samples->count);
    whet_status status = wh_parallel_for(samples->count, dataset->threads, count_mask, &job);
    if (status == WHET_OK)
        status = label_samples(dataset, &job, unseen);
    for (size_t i = 0; i < samples->count; i++)
        free(job.areas[i].items);
    free(job.areas);
    if (samples->count && !dataset->mask_size[0]) {
        dataset->mask_size[0] = samples->items[0].width;
        dataset->mask_size[1] = samples->items[0].height;
    }
    return status;
}

static whet_status judge_outlines(const wh_collection *all)
{
    whet_dataset *dataset = all->reading->dataset;
    wh_name_list bare = {0};
    for (const wh_annotated_box *box = all->boxes.items; box < all->boxes.items + all->boxes.count;
         box++) {
        if (box->outline_count || box->object.kind != WHET_BOX_ORDINARY)
            continue;
        char place[200];
        snprintf(place, sizeof place, "%.160s (line %u)",
                 wh_short_path(dataset, all->images.items[box->image].file), box->line);
        wh_list_name(&bare, place);
    }
    if (all->outlines.count == 0)
        return WH_FAIL(WHET_BAD_FILE,
                       "the annotations in %s hold boxes, but no polygons or masks; to learn the "
                       "boxes, pass --task detect (in C, task)",
                       dataset->root);
    return bare.count ? wh_warn(dataset,
                                "these objects have no polygon, so the pixels in their boxes are "
                                "ignored: %s",
                                bare.text)
                      : WHET_OK;
}

whet_status wh_turn_into_masks(wh_collection *all)
{
    whet_dataset *dataset = all->reading->dataset;
    WH_TRY(judge_outlines(all));
    WH_TRY(settle_classes(all));
    dataset->task = WHET_TASK_SEGMENT;
    dataset->classes_are_listed = true;
    dataset->read = read_drawn;
    dataset->labels.count = dataset->objects.count = 0;
    dataset->drawings = wh_pool_copy(&dataset->pool, all->drawings.items,
                                     all->drawings.count * sizeof *all->drawings.items);
    dataset->class_pixels =
        wh_pool_allocate(&dataset->pool, dataset->classes.count, sizeof(double));
    if (!dataset->drawings || !dataset->class_pixels)
        return WHET_OUT_OF_MEMORY;
    wh_name_list unseen = {0};
    for (int split = 0; split < WH_SPLITS; split++)
        WH_TRY(count_split(dataset, &dataset->splits[split], &unseen));
    return unseen.count ? wh_warn(dataset,
                                  "these shapes give no pixel their class: %s; they are too thin, "
                                  "or shapes later in the file cover them",
                                  unseen.text)
                        : WHET_OK;
}
