/* One sample's way into a batch: which part of its image is wanted, decoding no more than that or
 * finding it in the cache, and resizing. The pixels are the same by either way. */
#include "core/random.h"
#include "data/loader.h"

typedef struct framing {
    wh_view view; /* first, for `choose` to find the rest by */
    const wh_loader_plan *plan;
    const wh_sample_order *order;
    wh_affine map; /* in the pixels of the whole, reduced image */
    bool keep;
} framing;

/* Then every epoch gives the same pixels, and the cache holds those rather than the image. */
static bool is_fixed(const wh_loader_plan *plan)
{
    return !plan->random_crop && !plan->random_flip &&
           !wh_task_of(plan->data->task)->spatial_targets &&
           plan->preprocessing.channels != WHET_PIXEL_GREY;
}

static bool can_halve(const wh_axis_map *map, int halvings)
{
    return map->length >> halvings >= map->scaled;
}

static void halve(wh_axis_map *map, int halvings)
{
    int half = (1 << halvings) / 2;
    int end = (map->start + map->length + half) >> halvings;
    map->start = (map->start + half) >> halvings;
    map->length = end - map->start;
}

static void choose(wh_view *view)
{
    framing *frame = (framing *)view;
    const wh_loader_plan *plan = frame->plan;
    wh_affine *map = &frame->map;
    *map = plan->random_crop ? wh_random_crop(&plan->preprocessing, view->width, view->height,
                                              plan->crop_area, frame->order->crop_key)
                             : wh_fit(&plan->preprocessing, view->width, view->height);
    map->flip = frame->order->flip;
    bool reduces = view->reducible && (plan->decoding == WHET_DECODING_REDUCED ||
                                       (plan->decoding == WHET_DECODING_AUTO && plan->random_crop));
    view->halvings = 0;
    while (reduces && view->halvings < WH_MAX_HALVINGS && can_halve(&map->x, view->halvings + 1) &&
           can_halve(&map->y, view->halvings + 1))
        view->halvings++;
    halve(&map->x, view->halvings);
    halve(&map->y, view->halvings);
    view->box = wh_whole_view(view);
    frame->keep =
        !is_fixed(plan) &&
        wh_image_cache_wants(plan->cache, (size_t)view->box.width * (size_t)view->box.height);
    if (!frame->keep)
        view->box = (wh_box){map->x.start, map->y.start, map->x.length, map->y.length};
}

/* Any reduction that is there tells the image's size, and that tells which is needed this time. */
static const wh_cached *find_cached(framing *frame)
{
    const wh_loader_plan *plan = frame->plan;
    for (int halvings = 0; halvings <= WH_MAX_HALVINGS; halvings++) {
        const wh_cached *any =
            wh_image_cache_find(plan->cache, plan->split, frame->order->sample, halvings);
        if (any) {
            frame->view = any->view;
            choose(&frame->view);
            return wh_image_cache_find(plan->cache, plan->split, frame->order->sample,
                                       frame->view.halvings);
        }
    }
    return NULL;
}

static const wh_sample *sample_of(const framing *frame)
{
    return &frame->plan->data->splits[frame->plan->split].items[frame->order->sample];
}

static void write_targets(const framing *frame, const whet_image *mask, const wh_affine *map)
{
    const wh_loader_plan *plan = frame->plan;
    const wh_task *task = wh_task_of(plan->data->task);
    wh_annotation annotation = wh_annotation_of(plan->data, sample_of(frame), mask, plan->labels);
    for (size_t i = 0; i < wh_target_count(task); i++)
        task->targets[i].write(frame->order->targets[i], &annotation, map, plan->class_count);
}

/* The image's first pixel is at `corner` of the whole. */
static whet_status place(const framing *frame, whet_image image, const whet_image *mask,
                         wh_box corner, wh_scratch *scratch)
{
    wh_affine map = frame->map;
    map.x.start -= corner.x;
    map.y.start -= corner.y;
    WH_TRY(wh_image_complete(&image));
    write_targets(frame, mask, &map);
    return wh_resample(frame->order->pixels, WHET_U8, &image, &map, &frame->plan->preprocessing,
                       scratch);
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
        choose(view);
        view->box = wh_whole_view(view);
    }
    WH_TRY(place(frame, *example->image, example->mask, view->box, scratch));
    return frame->keep
               ? wh_image_cache_keep(plan->cache, plan->split, frame->order->sample, example, view)
               : WHET_OK;
}

static size_t pixel_count(const wh_loader_plan *plan)
{
    return (size_t)plan->preprocessing.width * (size_t)plan->preprocessing.height;
}

static whet_status keep_result(const wh_loader_plan *plan, const wh_sample_order *order)
{
    wh_example result = {0};
    WH_TRY(wh_image_create(&result.image, plan->preprocessing.width, plan->preprocessing.height));
    memcpy(wh_image_row(result.image, 0), order->pixels, 3 * pixel_count(plan));
    whet_status status =
        wh_image_cache_keep(plan->cache, plan->split, order->sample, &result, &(wh_view){0});
    wh_example_release(&result);
    return status;
}

whet_status wh_prepare_sample(const wh_loader_plan *plan, const wh_sample_order *order,
                              wh_scratch *scratch)
{
    framing frame = {.plan = plan, .order = order};
    const wh_cached *cached = is_fixed(plan)
                                  ? wh_image_cache_find(plan->cache, plan->split, order->sample, 0)
                                  : find_cached(&frame);
    if (cached && !is_fixed(plan))
        return place(&frame, *cached->image, cached->mask, (wh_box){0}, scratch);
    if (cached) {
        memcpy(order->pixels, cached->image->data, 3 * pixel_count(plan));
        write_targets(&frame, NULL, NULL);
        return WHET_OK;
    }
    wh_example example = {0};
    whet_status status = read_and_place(&frame, &example, scratch);
    wh_example_release(&example);
    if (status == WHET_OK && is_fixed(plan) && wh_image_cache_wants(plan->cache, pixel_count(plan)))
        return keep_result(plan, order);
    return status;
}
