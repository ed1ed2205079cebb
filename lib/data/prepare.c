/* One sample's way into a batch: which part of its image is wanted, decoding no more than that or
 * finding it in the cache, and resizing. The pixels are the same by either way. */
#include "core/random.h"
#include "data/loader.h"

typedef struct framing {
    wh_view view; /* first, for `choose` to find the rest by */
    const wh_loader_plan *plan;
    const wh_sample_order *order;
    wh_placement placement; /* in the pixels of the whole, reduced image */
    bool keep;
} framing;

/* Then every epoch gives the same pixels, and the cache holds those rather than the image. */
static bool is_fixed(const wh_loader_plan *plan)
{
    return !plan->random_crop && !plan->random_flip && plan->data->task != WHET_TASK_SEGMENT &&
           plan->preprocessing.channels != WHET_PIXEL_GREY;
}

static bool can_halve(const wh_span *span, int halvings)
{
    return span->length >> halvings >= span->scaled;
}

static void halve(wh_span *span, int halvings)
{
    int half = (1 << halvings) / 2;
    int end = (span->start + span->length + half) >> halvings;
    span->start = (span->start + half) >> halvings;
    span->length = end - span->start;
}

static void choose(wh_view *view)
{
    framing *frame = (framing *)view;
    const wh_loader_plan *plan = frame->plan;
    wh_placement *placement = &frame->placement;
    *placement = plan->random_crop ? wh_random_crop(&plan->preprocessing, view->width, view->height,
                                                    plan->crop_area, frame->order->crop_key)
                                   : wh_fit(&plan->preprocessing, view->width, view->height);
    placement->flip = frame->order->flip;
    bool reduces = view->reducible && (plan->decoding == WHET_DECODING_REDUCED ||
                                       (plan->decoding == WHET_DECODING_AUTO && plan->random_crop));
    view->halvings = 0;
    while (reduces && view->halvings < WH_MAX_HALVINGS &&
           can_halve(&placement->x, view->halvings + 1) &&
           can_halve(&placement->y, view->halvings + 1))
        view->halvings++;
    halve(&placement->x, view->halvings);
    halve(&placement->y, view->halvings);
    view->box = wh_whole_view(view);
    frame->keep =
        !is_fixed(plan) &&
        wh_image_cache_wants(plan->cache, (size_t)view->box.width * (size_t)view->box.height);
    if (!frame->keep)
        view->box = (wh_box){placement->x.start, placement->y.start, placement->x.length,
                             placement->y.length};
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

static void write_targets(const wh_loader_plan *plan, const wh_sample *sample,
                          const whet_image *mask, const wh_placement *placement, void *targets)
{
    if (mask) {
        wh_resample_mask(targets, mask, placement, &plan->preprocessing, plan->labels);
    } else if (plan->data->task == WHET_TASK_CLASSIFY) {
        *(int32_t *)targets = plan->labels[wh_labels_of(plan->data, sample)[0]];
    } else {
        memset(targets, 0, plan->class_count * sizeof(float));
        for (uint32_t i = 0; i < sample->label_count; i++)
            ((float *)targets)[plan->labels[wh_labels_of(plan->data, sample)[i]]] = 1;
    }
}

/* The image's first pixel is at `corner` of the whole. */
static whet_status place(const framing *frame, whet_image image, const whet_image *mask,
                         wh_box corner, wh_scratch *scratch)
{
    wh_placement placement = frame->placement;
    placement.x.start -= corner.x;
    placement.y.start -= corner.y;
    WH_TRY(wh_image_complete(&image));
    write_targets(frame->plan, sample_of(frame), mask, &placement, frame->order->targets);
    return wh_resample(frame->order->pixels, WHET_U8, &image, &placement,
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
        write_targets(plan, sample_of(&frame), NULL, NULL, order->targets);
        return WHET_OK;
    }
    wh_example example = {0};
    whet_status status = read_and_place(&frame, &example, scratch);
    wh_example_release(&example);
    if (status == WHET_OK && is_fixed(plan) && wh_image_cache_wants(plan->cache, pixel_count(plan)))
        return keep_result(plan, order);
    return status;
}
