/* A mosaic's four tiles meet at a random point. Each is prepared as a small sample of its own, from
 * the requested image or one of three others, and is then copied into place with its boxes. */
#include "data/loader/mosaic.h"

#include "data/transform/preprocess.h"
#include "tasks/detect/boxes.h"

/* The draws of the mosaic's stream. */
enum { WHETHER, CENTRE_X, CENTRE_Y, OWN_TILE, OTHER_SAMPLES };

static uint64_t key_of(const wh_loader_plan *plan, const wh_sample_request *request)
{
    wh_sample_seed seed = wh_seed_of(plan, request);
    return wh_sample_stream(&seed, WH_STREAM_MOSAIC);
}

/* The last epochs go without, so that the model ends on images like those that it will see. */
bool wh_is_mosaic(const wh_loader_plan *plan, const wh_sample_request *request)
{
    return 5 * request->epoch < 4 * (size_t)plan->epochs &&
           WH_MIN(plan->preprocessing.width, plan->preprocessing.height) >= 4 &&
           wh_uniform(key_of(plan, request), WHETHER) < plan->augmentation.mosaic;
}

typedef struct canvas {
    const wh_loader_plan *plan;
    const wh_sample_request *request;
    uint8_t *tile_pixels;
    WH_LIST(wh_object) objects; /* in the canvas's pixels */
} canvas;

static whet_status add_objects(canvas *whole, const wh_sample *sample, const wh_affine *map,
                               const wh_box *place)
{
    wh_annotation annotation = wh_annotation_of(whole->plan->data, sample, NULL, NULL);
    wh_affine same = wh_identity_map(place->width, place->height);
    for (size_t i = 0; i < annotation.object_count; i++) {
        wh_object object = annotation.objects[i];
        wh_affine_apply_box(map, object.box);
        if (!wh_move_box(object.box, object.box, &same))
            continue;
        for (int corner = 0; corner < 4; corner++)
            object.box[corner] += (float)(corner % 2 ? place->y : place->x);
        if (!WH_PUSH(whole->objects, object))
            return WHET_OUT_OF_MEMORY;
    }
    return WHET_OK;
}

static whet_status add_tile(canvas *whole, const wh_tile *tile, size_t sample, const wh_box *place,
                            wh_scratch *scratch)
{
    const wh_loader_plan *plan = whole->plan;
    wh_affine map;
    wh_sample_request request = {
        .sample = sample, .epoch = whole->request->epoch, .pixels = whole->tile_pixels};
    WH_TRY(wh_prepare_tile(plan, &request, tile, &map, scratch));
    size_t pixel_size = (size_t)wh_channel_count(plan->preprocessing.channels) *
                        wh_dtype_size(wh_planned_dtype(plan));
    size_t row = (size_t)place->width * pixel_size;
    for (size_t y = 0; y < (size_t)place->height; y++) {
        size_t start =
            ((size_t)place->y + y) * (size_t)plan->preprocessing.width + (size_t)place->x;
        memcpy(whole->request->pixels + start * pixel_size, whole->tile_pixels + y * row, row);
    }
    return add_objects(whole, &plan->data->splits[plan->split].items[sample], &map, place);
}

static whet_status add_tiles(canvas *whole, wh_scratch *scratch)
{
    const wh_loader_plan *plan = whole->plan;
    uint64_t key = key_of(plan, whole->request);
    int width = plan->preprocessing.width;
    int height = plan->preprocessing.height;
    int x = (int)(width * (0.25 + 0.5 * wh_uniform(key, CENTRE_X)));
    int y = (int)(height * (0.25 + 0.5 * wh_uniform(key, CENTRE_Y)));
    wh_box places[WH_MOSAIC_TILES] = {
        {0, 0, x, y}, {x, 0, width - x, y}, {0, y, x, height - y}, {x, y, width - x, height - y}};
    for (uint64_t i = 0; i < WH_MOSAIC_TILES; i++) {
        uint64_t draws = wh_mix(key, OTHER_SAMPLES + i);
        size_t sample = i == wh_mix(key, OWN_TILE) % WH_MOSAIC_TILES
                            ? whole->request->sample
                            : draws % plan->data->splits[plan->split].count;
        wh_tile tile = {places[i].width, places[i].height, draws};
        WH_TRY(add_tile(whole, &tile, sample, &places[i], scratch));
    }
    return WHET_OK;
}

whet_status wh_prepare_mosaic(const wh_loader_plan *plan, const wh_sample_request *request,
                              wh_scratch *scratch)
{
    const whet_preprocessing *input = &plan->preprocessing;
    canvas whole = {plan, request, .tile_pixels = wh_allocate_aligned(wh_planned_bytes(plan, 1))};
    whet_status status = whole.tile_pixels ? add_tiles(&whole, scratch) : WHET_OUT_OF_MEMORY;
    wh_annotation annotation = {.objects = whole.objects.items,
                                .object_count = whole.objects.count,
                                .model_classes = plan->labels};
    wh_affine same = wh_identity_map(input->width, input->height);
    if (status == WHET_OK)
        status = wh_write_targets(plan, request, &annotation, &same);
    free(whole.tile_pixels);
    free(whole.objects.items);
    return status;
}
