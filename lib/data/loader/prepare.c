/* One sample's way into a batch: drawing its affine map, decoding no more of the image than the map
 * shows or finding it in the cache, and resampling. The pixels are the same either way. */
#include "data/loader/prepare.h"

#include "data/loader/focus.h"
#include "data/transform/turn.h"

typedef struct framing {
    wh_view view; /* first, for `choose` to find the rest by */
    const wh_loader_plan *plan;
    const wh_sample_request *request;
    const wh_tile *tile;    /* NULL for the whole input */
    const whet_image *mask; /* once it has been read; or NULL */
    wh_affine map;          /* from the whole image, at its full size */
    bool keep;              /* the decoded image is for the cache, so all of it is wanted */
} framing;

/* Whether every epoch gives the same pixels, and the targets need no map. The cache then
 * holds the finished pixels rather than the image. */
static bool is_fixed(const wh_loader_plan *plan)
{
    return !wh_augments(&plan->augmentation) && !wh_task_of(plan->data->task)->spatial_targets;
}

static bool can_halve(const wh_axis_map *axis, int halvings)
{
    return axis->length >> halvings >= axis->scaled;
}

/* How often a JPEG may be halved while decoding, and still be no smaller than the map makes it. */
static int count_halvings(const wh_loader_plan *plan, const wh_affine *map)
{
    bool reduces = plan->decoding == WHET_DECODING_REDUCED ||
                   (plan->decoding == WHET_DECODING_AUTO &&
                    (plan->augmentation.random_crop || plan->augmentation.random_zoom));
    int halvings = 0;
    while (reduces && halvings < WH_MAX_HALVINGS && can_halve(&map->x, halvings + 1) &&
           can_halve(&map->y, halvings + 1))
        halvings++;
    return halvings;
}

static void halve(wh_axis_map *axis, int halvings)
{
    int half = (1 << halvings) / 2;
    int end = (axis->start + axis->length + half) >> halvings;
    axis->start = (axis->start + half) >> halvings;
    axis->length = end - axis->start;
}

/* The same map, from the reduced image. Its window's edges move by up to half a reduced pixel. */
static wh_affine reduced_map(wh_affine map, int halvings)
{
    halve(&map.x, halvings);
    halve(&map.y, halvings);
    return map;
}

static const wh_sample *sample_of(const framing *frame)
{
    return &frame->plan->data->splits[frame->plan->split].items[frame->request->sample];
}

static wh_affine draw_map(const framing *frame, int width, int height)
{
    const wh_loader_plan *plan = frame->plan;
    const whet_preprocessing *input = &plan->preprocessing;
    wh_sample_seed seed = wh_seed_of(plan, frame->request);
    if (frame->tile)
        return wh_augment_tile(&plan->augmentation, frame->tile, input, width, height);
    if (!plan->augmentation.random_tile)
        return wh_augment(&plan->augmentation, &seed, input, width, height);
    wh_point size = {width, height};
    wh_annotation annotation = wh_annotation_of(plan->data, sample_of(frame), frame->mask, NULL);
    wh_point focus = wh_draw_focus(&annotation, &size, wh_sample_stream(&seed, WH_STREAM_FOCUS));
    return wh_augment_around(&plan->augmentation, &seed, input, focus, &size);
}

/* Called once the image's size is known. Draws the map, and chooses what to decode for it. */
static void choose(wh_view *view)
{
    framing *frame = (framing *)view;
    const wh_loader_plan *plan = frame->plan;
    frame->map = draw_map(frame, view->width, view->height);
    view->halvings = view->reducible ? count_halvings(plan, &frame->map) : 0;
    view->box = wh_whole_view(view);
    /* An image that is decoded whole in any case is offered to the cache once its depth is known.
     */
    size_t rgb_bytes = 3 * (size_t)view->box.width * (size_t)view->box.height;
    frame->keep =
        !is_fixed(plan) && (!view->reducible || wh_image_cache_wants(plan->cache, rgb_bytes));
    wh_affine map = reduced_map(frame->map, view->halvings);
    const wh_axis_map *across = map.transposed ? &map.y : &map.x;
    const wh_axis_map *down = map.transposed ? &map.x : &map.y;
    if (!frame->keep)
        view->box = (wh_box){across->start, down->start, across->length, down->length};
}

/* A cached copy at any reduction gives the image's size. The map is drawn from that, and decides
 * which reduction is needed this time. */
static const wh_cached *find_cached(framing *frame)
{
    const wh_loader_plan *plan = frame->plan;
    for (int halvings = 0; halvings <= WH_MAX_HALVINGS; halvings++) {
        const wh_cached *any =
            wh_image_cache_find(plan->cache, plan->split, frame->request->sample, halvings);
        if (any) {
            frame->view = any->view;
            frame->mask = any->mask;
            choose(&frame->view);
            return wh_image_cache_find(plan->cache, plan->split, frame->request->sample,
                                       frame->view.halvings);
        }
    }
    return NULL;
}

static void call_writers(const wh_loader_plan *plan, const wh_sample_request *request,
                         const wh_annotation *annotation, const wh_affine *map)
{
    const wh_task *task = wh_task_of(plan->data->task);
    wh_batch_sizes sizes = wh_planned_sizes(plan, 1);
    for (size_t i = 0; i < wh_target_count(task); i++)
        task->targets[i].write(request->targets[i], annotation, map, &sizes);
}

/* A task moves a box by two of its corners, and a turn needs all four. */
whet_status wh_write_targets(const wh_loader_plan *plan, const wh_sample_request *request,
                             const wh_annotation *annotation, const wh_affine *map)
{
    if (annotation->object_count == 0 || !map || !wh_is_turned(map)) {
        call_writers(plan, request, annotation, map);
        return WHET_OK;
    }
    wh_object *objects;
    WH_NEW(objects, annotation->object_count);
    for (size_t i = 0; i < annotation->object_count; i++) {
        objects[i] = annotation->objects[i];
        wh_affine_apply_box(map, objects[i].box);
    }
    wh_annotation moved = *annotation;
    wh_affine same = wh_identity_map(map->x.size, map->y.size);
    moved.objects = objects;
    call_writers(plan, request, &moved, &same);
    free(objects);
    return WHET_OK;
}

static whet_status write_targets(const framing *frame, const whet_image *mask, const wh_affine *map)
{
    const wh_loader_plan *plan = frame->plan;
    wh_annotation annotation = wh_annotation_of(plan->data, sample_of(frame), mask, plan->labels);
    return wh_write_targets(plan, frame->request, &annotation, map);
}

/* Writes the targets and the pixels. `image` is the part of the reduced image from `corner`. */
static whet_status place(const framing *frame, whet_image image, const whet_image *mask,
                         wh_box corner, wh_scratch *scratch)
{
    wh_affine map = reduced_map(frame->map, frame->view.halvings);
    map.x.start -= map.transposed ? corner.y : corner.x;
    map.y.start -= map.transposed ? corner.x : corner.y;
    WH_TRY(wh_image_complete(&image));
    if (!frame->tile)
        WH_TRY(write_targets(frame, mask, &frame->map));
    return wh_warp_image(frame->request->pixels, wh_planned_dtype(frame->plan), &image, &map,
                         &frame->plan->preprocessing, scratch);
}

static whet_status read_and_place(framing *frame, wh_example *example, wh_scratch *scratch)
{
    const wh_loader_plan *plan = frame->plan;
    wh_view *view = &frame->view;
    *view = (wh_view){.choose = choose};
    example->view = view;
    WH_TRY(plan->data->read(plan->data, sample_of(frame), example));
    if (!view->reducible) {
        view->width = example->image->width;
        view->height = example->image->height;
        frame->mask = example->mask;
        choose(view);
        view->box = wh_whole_view(view);
    }
    WH_TRY(wh_check_sample_size(sample_of(frame), view->width, view->height));
    WH_TRY(place(frame, *example->image, example->mask, view->box, scratch));
    return frame->keep ? wh_image_cache_keep(plan->cache, plan->split, frame->request->sample,
                                             example, view)
                       : WHET_OK;
}

static whet_status keep_result(const wh_loader_plan *plan, const wh_sample_request *request)
{
    wh_example result = {0};
    WH_TRY(wh_image_create(&result.image, plan->preprocessing.width, plan->preprocessing.height,
                           plan->preprocessing.channels, wh_planned_dtype(plan)));
    memcpy(wh_image_row(result.image, 0), request->pixels, wh_planned_bytes(plan, 1));
    whet_status status =
        wh_image_cache_keep(plan->cache, plan->split, request->sample, &result, &(wh_view){0});
    wh_example_release(&result);
    return status;
}

static whet_status find_and_place(framing *frame, wh_scratch *scratch)
{
    const wh_cached *cached = is_fixed(frame->plan) ? NULL : find_cached(frame);
    if (cached)
        return place(frame, *cached->image, cached->mask, (wh_box){0}, scratch);
    wh_example example = {0};
    whet_status status = read_and_place(frame, &example, scratch);
    wh_example_release(&example);
    return status;
}

whet_status wh_prepare_tile(const wh_loader_plan *plan, const wh_sample_request *request,
                            const wh_tile *tile, wh_affine *map, wh_scratch *scratch)
{
    framing frame = {.plan = plan, .request = request, .tile = tile};
    WH_TRY(find_and_place(&frame, scratch));
    *map = frame.map;
    return WHET_OK;
}

whet_status wh_prepare_sample(const wh_loader_plan *plan, const wh_sample_request *request,
                              wh_scratch *scratch)
{
    framing frame = {.plan = plan, .request = request};
    if (plan->features) {
        size_t size = wh_planned_bytes(plan, 1);
        memcpy(request->pixels,
               (const char *)plan->features->rows[plan->split] + request->sample * size, size);
        return write_targets(&frame, NULL, NULL);
    }
    const wh_cached *cached =
        is_fixed(plan) ? wh_image_cache_find(plan->cache, plan->split, request->sample, 0) : NULL;
    if (cached) {
        memcpy(request->pixels, cached->image->data, wh_planned_bytes(plan, 1));
        return write_targets(&frame, NULL, NULL);
    }
    WH_TRY(find_and_place(&frame, scratch));
    return is_fixed(plan) && wh_image_cache_wants(plan->cache, wh_planned_bytes(plan, 1))
               ? keep_result(plan, request)
               : WHET_OK;
}
