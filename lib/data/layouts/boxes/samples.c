/* Turns annotated images into samples: measures each image, brings its boxes into its upright
 * pixels, and warns of what would spoil a model. */
#include "data/layouts/boxes/samples.h"

#include "core/parallel.h"
#include "data/layouts/polygons/polygons.h"
#include "tasks/detect/boxes.h"

typedef struct measured {
    wh_image_size size;
    whet_status status;
    char *reason; /* of a failure */
} measured;

typedef struct placing {
    wh_collection *all;
    whet_dataset *dataset;
    measured *images;
    /* Of the oblong images that EXIF turns by a quarter: how many files give the size as it is
     * stored, and as it is upright. */
    size_t as_stored;
    size_t as_upright;
    wh_name_list turned;
    wh_name_list rescaled;
    wh_name_list no_area;
    wh_name_list overhanging;
    size_t boxes;
    size_t tiny_boxes; /* within a pixel */
} placing;

static whet_status measure(void *user, size_t index)
{
    const placing *job = user;
    measured *own = &job->images[index];
    const char *path = job->all->images.items[index].path;
    own->status = path ? wh_measure_image(&own->size, path) : WHET_OK;
    if (own->status != WHET_OK && own->status != WHET_OUT_OF_MEMORY)
        own->reason = wh_format("%s", whet_last_error());
    return own->status == WHET_OK || own->reason ? WHET_OK : WHET_OUT_OF_MEMORY;
}

/* Some tools draw on the upright image, and some on the stored one. Only a quarter turn of an
 * oblong shows which, and the other images are taken to be like those. */
static bool shows_convention(const wh_annotated_image *image, const wh_image_size *size)
{
    return size->orientation >= WH_FIRST_QUARTER_TURN && image->stated[0] > 0 &&
           image->stated[1] > 0 &&
           wh_has_shape(image->stated, size->width, size->height) !=
               wh_has_shape(image->stated, size->height, size->width);
}

static bool is_drawn_as_stored(const placing *job, size_t index)
{
    const wh_annotated_image *image = &job->all->images.items[index];
    const wh_image_size *size = &job->images[index].size;
    return shows_convention(image, size) ? wh_has_shape(image->stated, size->width, size->height)
                                         : job->as_stored > job->as_upright;
}

/* What the file's coordinates are multiplied by, for an image of this size. */
static whet_status find_scale(double *scale, placing *job, const wh_annotated_image *image,
                              int width, int height)
{
    const double *stated = image->stated;
    scale[0] = job->all->in_shares ? width : 1;
    scale[1] = job->all->in_shares ? height : 1;
    if (stated[0] <= 0 || stated[1] <= 0 || (stated[0] == width && stated[1] == height))
        return WHET_OK;
    if (!wh_has_shape(image->stated, width, height))
        return WH_FAIL(WHET_BAD_FILE,
                       "%s is %dx%d, and %s has its boxes for an image of %.0fx%.0f; mend that, or "
                       "pass --skip-bad (in C, skip_bad)",
                       image->path, width, height, image->file, stated[0], stated[1]);
    scale[0] = width / stated[0];
    scale[1] = height / stated[1];
    wh_list_name(&job->rescaled, wh_short_path(job->dataset, image->path));
    return WHET_OK;
}

static void list_box(const placing *job, wh_name_list *list, const wh_annotated_box *box)
{
    const wh_annotated_image *image = &job->all->images.items[box->image];
    char place[280];
    snprintf(place, sizeof place, "%.100s (%.140s, line %u)", wh_last_part(image->path),
             wh_short_path(job->dataset, image->file), box->line);
    wh_list_name(list, place);
}

static whet_status add_box(placing *job, wh_sample *sample, const wh_annotated_box *given,
                           const double *scale, bool as_stored)
{
    wh_object object = given->object;
    for (int i = 0; i < 4; i++)
        object.box[i] = (float)(object.box[i] * scale[i % 2]);
    object.area = (float)(object.area * scale[0] * scale[1]);
    if (as_stored)
        wh_turn_corners_upright(object.box, &job->images[given->image].size);
    uint32_t before = sample->object_count;
    WH_TRY(wh_add_object(job->dataset, sample, object));
    job->boxes++;
    job->tiny_boxes += object.box[2] <= 2 && object.box[3] <= 2;
    float whole[4] = {0, 0, (float)sample->width, (float)sample->height};
    if (sample->object_count == before)
        list_box(job, &job->no_area, given);
    else if (wh_intersection(object.box, whole) < 0.5 * wh_box_area(object.box))
        list_box(job, &job->overhanging, given);
    return WHET_OK;
}

static whet_status add_image(placing *job, size_t index, const wh_annotated_box *boxes,
                             size_t count)
{
    const wh_annotated_image *image = &job->all->images.items[index];
    const wh_image_size *size = &job->images[index].size;
    if (job->images[index].status != WHET_OK)
        return WH_FAIL(job->images[index].status, "%s", job->images[index].reason);
    bool across = size->orientation >= WH_FIRST_QUARTER_TURN;
    bool as_stored = is_drawn_as_stored(job, index);
    wh_sample sample = {.path = image->path,
                        .width = across ? size->height : size->width,
                        .height = across ? size->width : size->height};
    double scale[2] = {1, 1};
    if (count)
        WH_TRY(find_scale(scale, job, image, as_stored ? size->width : sample.width,
                          as_stored ? size->height : sample.height));
    if (count && size->orientation > 1)
        wh_list_name(&job->turned, wh_short_path(job->dataset, image->path));
    for (size_t i = 0; i < count; i++)
        WH_TRY(add_box(job, &sample, &boxes[i], scale, as_stored));
    wh_drawing drawing = {as_stored ? *size : (wh_image_size){sample.width, sample.height, 0},
                          .scale = {scale[0], scale[1]}};
    if (job->all->wants_outlines)
        WH_TRY(wh_add_drawing(job->all, &sample, drawing, boxes, count));
    job->dataset->has_training_split |= image->split == WHET_SPLIT_TRAIN;
    return WH_PUSH(job->dataset->splits[WH_MAX(image->split, WHET_SPLIT_TRAIN)], sample)
               ? WHET_OK
               : WHET_OUT_OF_MEMORY;
}

/* A counting sort by image, which keeps the files' order. `ends` gets where each image's end. */
static void sort_boxes(const wh_collection *all, wh_annotated_box *sorted, size_t *ends)
{
    for (size_t i = 0; i < all->boxes.count; i++)
        ends[all->boxes.items[i].image + 1]++;
    for (size_t i = 0; i < all->images.count; i++)
        ends[i + 1] += ends[i];
    for (size_t i = 0; i < all->boxes.count; i++)
        sorted[ends[all->boxes.items[i].image]++] = all->boxes.items[i];
}

static whet_status add_images(placing *job, wh_annotated_box *sorted, size_t *ends)
{
    wh_collection *all = job->all;
    WH_TRY(wh_parallel_for(all->images.count, all->reading->options->threads, measure, job));
    for (size_t i = 0; i < all->images.count; i++) {
        if (!shows_convention(&all->images.items[i], &job->images[i].size))
            continue;
        job->as_stored += is_drawn_as_stored(job, i);
        job->as_upright += !is_drawn_as_stored(job, i);
    }
    sort_boxes(all, sorted, ends);
    for (size_t i = 0, start = 0; i < all->images.count; start = ends[i++])
        if (all->images.items[i].path)
            WH_TRY(wh_end_image(all, &all->images.items[i],
                                add_image(job, i, sorted + start, ends[i] - start)));
    return WHET_OK;
}

static whet_status judge_boxes(const placing *job)
{
    whet_dataset *dataset = job->dataset;
    const char *noun = job->all->wants_outlines ? "shapes" : "boxes";
    size_t crowds = 0;
    size_t difficult = 0;
    for (size_t i = 0; i < dataset->objects.count; i++) {
        crowds += dataset->objects.items[i].kind == WHET_BOX_CROWD;
        difficult += dataset->objects.items[i].kind == WHET_BOX_DIFFICULT;
    }
    if (job->boxes == 0)
        return WH_FAIL(WHET_BAD_FILE, "the annotations in %s hold no %s", dataset->root, noun);
    if (job->tiny_boxes == job->boxes)
        return WH_FAIL(WHET_BAD_FILE,
                       "every box in %s lies in its image's first pixels; %s files give boxes in "
                       "pixels, not in shares of the sides",
                       dataset->root, dataset->layout);
    if (2 * job->no_area.count > job->boxes)
        return WH_FAIL(WHET_BAD_FILE,
                       "%zu of the %zu %s have no area inside their images: %s; check the order "
                       "and the units of their numbers",
                       job->no_area.count, job->boxes, noun, job->no_area.text);
    WH_TRY(wh_note(dataset, "%zu %s", dataset->objects.count, noun));
    if (job->all->outlined && !job->all->wants_outlines)
        WH_TRY(wh_note(dataset, "the files have polygons; to learn those, pass --task segment"));
    if (crowds + difficult)
        WH_TRY(wh_note(dataset,
                       "of those, %zu crowds and %zu difficult ones are not learnt or scored",
                       crowds, difficult));
    if (job->no_area.count)
        WH_TRY(wh_warn(dataset, "%s with no area inside their images are left out: %s", noun,
                       job->no_area.text));
    if (job->overhanging.count >= 5 && 5 * job->overhanging.count > job->boxes)
        WH_TRY(wh_warn(dataset,
                       "%zu of the %zu boxes lie mostly outside their images: %s; check that "
                       "their numbers are not corners in place of sizes",
                       job->overhanging.count, job->boxes, job->overhanging.text));
    if (job->rescaled.count)
        WH_TRY(wh_warn(dataset,
                       "these images were resized after they were annotated, so their %s are "
                       "scaled to match: %s",
                       noun, job->rescaled.text));
    return job->turned.count
               ? wh_note(dataset, "EXIF turns %s; their %s are read as drawn on the %s images",
                         job->turned.text, noun,
                         !job->as_stored   ? "upright"
                         : job->as_upright ? "stored or upright"
                                           : "stored")
               : WHET_OK;
}

whet_status wh_add_annotated_images(wh_collection *all)
{
    placing job = {.all = all, .dataset = all->reading->dataset};
    job.images = wh_allocate(all->images.count, sizeof *job.images);
    wh_annotated_box *sorted = wh_allocate(all->boxes.count, sizeof *sorted);
    size_t *ends = wh_allocate(all->images.count + 1, sizeof *ends);
    whet_status status =
        job.images && sorted && ends ? add_images(&job, sorted, ends) : WHET_OUT_OF_MEMORY;
    for (size_t i = 0; job.images && i < all->images.count; i++)
        free(job.images[i].reason);
    free(job.images);
    free(sorted);
    free(ends);
    WH_TRY(status);
    whet_dataset *dataset = job.dataset;
    if (all->test_fault)
        dataset->splits[WHET_SPLIT_TEST].count = 0;
    if (wh_sample_count(dataset) == 0 && all->test_fault)
        return WH_FAIL(WHET_BAD_FILE, "%s", all->test_fault);
    if (wh_sample_count(dataset) == 0 && dataset->skipped.count)
        return WH_FAIL(WHET_BAD_FILE, "none of the %zu images can be used; the first: %s",
                       dataset->skipped.count, dataset->skipped.items[0]);
    if (all->test_fault)
        WH_TRY(wh_warn(dataset, "the test split is left out: %s", all->test_fault));
    return judge_boxes(&job);
}
