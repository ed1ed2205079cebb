/* What a predictor or trainer gives a program: the caller's tensors, or images made into pixels. */
#include "model/predict/feed.h"

#include "data/transform/levels.h"
#include "model/features.h"
#include "model/scales.h"
#include "passes/passes.h"

void wh_feed_release(wh_feed *feed)
{
    free(feed->pixels.data);
    for (size_t i = 0; i < WH_COUNT(feed->resampling); i++)
        free(feed->resampling[i].data);
    free(feed->download.data);
    free(feed->moved_targets.data);
}

whet_status wh_feed_tensors(wh_feed *feed, const whet_model *model, const whet_tensor *tensors,
                            size_t count, bool with_data)
{
    const wh_value_list *inputs = &model->graph->inputs;
    WH_REQUIRE(count == wh_model_input_count(model) && (tensors || count == 0),
               "the model has %zu input(s), and %zu were given", wh_model_input_count(model),
               tensors ? count : 0);
    for (size_t i = 0; i < count; i++) {
        WH_TRY(wh_tensor_validate(&tensors[i], inputs->items[i]->name));
        WH_REQUIRE(tensors[i].data || !with_data, "the data of the input '%s' is NULL",
                   inputs->items[i]->name);
        feed->tensors[i] = tensors[i];
        if (!with_data)
            feed->tensors[i].data = NULL;
    }
    feed->count = count;
    feed->is_pixels = feed->is_features = false;
    return WHET_OK;
}

whet_status wh_feed_pixels(wh_feed *feed, const whet_model *model, const void *pixels,
                           whet_dtype dtype, size_t count)
{
    const wh_value_list *inputs = &model->graph->inputs;
    WH_REQUIRE(wh_model_input_count(model) == 1 && inputs->items[0]->shape.rank == 4,
               "images need a model whose only input is [N, C, H, W]; give this one tensors");
    wh_shape shape = wh_pixels_shape(&model->preprocessing, count);
    feed->tensors[0] = wh_tensor_over(pixels, dtype, &shape);
    feed->tensors[0].layout = WHET_LAYOUT_CHANNELS_LAST;
    feed->count = 1;
    feed->is_pixels = true;
    feed->is_features = false;
    return wh_tensor_validate(&feed->tensors[0], "the batch of images");
}

whet_status wh_feed_loaded(wh_feed *feed, const whet_model *model, const wh_loaded_batch *batch)
{
    if (!batch->features)
        return wh_feed_pixels(feed, model, batch->pixels, batch->dtype, batch->count);
    wh_shape shape = *batch->features;
    shape.dim[0] = (int64_t)batch->count;
    feed->tensors[0] = wh_tensor_over(batch->pixels, WHET_F32, &shape);
    feed->count = 1;
    feed->is_pixels = false;
    feed->is_features = true;
    return WHET_OK;
}

/* For resizing on the host, an image in a GPU's memory is fetched first. */
static whet_status fetch(wh_feed *feed, wh_executor *executor, whet_image *image, bool with_data)
{
    if (with_data && (image->memory == WHET_MEMORY_HOST || executor->device->info.host_memory))
        return WHET_OK;
    /* In a bottom-up frame, the last row comes first in memory. */
    ptrdiff_t reach = (image->height - 1) * (ptrdiff_t)image->row_stride;
    size_t size = (size_t)llabs(reach) + (size_t)image->width * wh_pixel_size(image);
    ptrdiff_t start = WH_MIN(reach, 0);
    WH_TRY(wh_scratch_reserve(&feed->download, size));
    if (with_data)
        WH_TRY(wh_executor_copy(executor, WH_TO_HOST, feed->download.data,
                                (const char *)image->data + start, size));
    else
        memset(feed->download.data, 0, size);
    image->data = (char *)feed->download.data - start;
    return WHET_OK;
}

/* Only the first image that is not plain bytes is looked at, so later frames cost nothing. */
static void judge_range(wh_feed *feed, const whet_model *model, whet_device *device,
                        const whet_image *image)
{
    char warning[WH_MESSAGE_SIZE];
    wh_value_range range = {0};
    wh_add_to_range(&range, image, &model->preprocessing);
    feed->is_judged = range.count > 0;
    if (wh_doubt_range(warning, &range))
        wh_log(device, WHET_LOG_WARNING, "%s%s", warning,
               model->fine_tuned ? ", unless the model was trained on such images as they are"
                                 : "");
}

whet_status wh_feed_fetch(wh_feed *feed, const whet_model *model, wh_executor *executor,
                          whet_image *image, bool with_data)
{
    WH_TRY(wh_image_complete(image));
    WH_REQUIRE(image->data || !with_data, "its data is NULL");
    WH_TRY(fetch(feed, executor, image, with_data));
    if (with_data && !feed->is_judged)
        judge_range(feed, model, executor->device, image);
    return WHET_OK;
}

typedef struct resizing {
    wh_feed *feed;
    const whet_preprocessing *input;
    const whet_image *images;
    size_t count;
    size_t threads;
    atomic_bool failed;
} resizing;

/* An image always uses the same scratch memory, so that preparing a batch reserves all of it. */
static whet_status resize(const resizing *job, whet_image image, size_t index)
{
    whet_dtype dtype = job->feed->tensors[0].dtype;
    wh_shape one = wh_pixels_shape(job->input, 1);
    WH_TRY(wh_image_complete(&image));
    wh_affine map = wh_fit(job->input, image.width, image.height);
    return wh_resample((char *)job->feed->pixels.data + index * wh_bytes(dtype, &one), dtype,
                       &image, &map, job->input, &job->feed->resampling[index % job->threads]);
}

static void resize_share(void *user, int thread)
{
    resizing *job = user;
    for (size_t i = (size_t)thread; i < job->count; i += job->threads)
        if (resize(job, job->images[i], i) != WHET_OK)
            job->failed = true;
}

/* Images that are fetched share one buffer, so each is resized before the next comes. */
static whet_status add_image(const resizing *job, const whet_model *model, wh_executor *executor,
                             size_t index, bool with_data, bool resizes)
{
    const whet_preprocessing *input = job->input;
    whet_image image = job->images[index];
    WH_TRY(wh_feed_fetch(job->feed, model, executor, &image, with_data));
    WH_REQUIRE(!wh_is_tiled(input) ||
                   (image.width <= input->width && image.height <= input->height),
               "it is %dx%d, and a step takes tiles of %dx%d; cut it, or use whet_finetune",
               image.width, image.height, input->width, input->height);
    return resizes ? resize(job, image, index) : WHET_OK;
}

whet_status wh_feed_images(wh_feed *feed, const whet_model *model, wh_executor *executor,
                           const whet_image *images, size_t count, bool with_data)
{
    WH_REQUIRE(images && count > 0 && count <= WH_MAX_ELEMENTS, "a batch needs at least one image");
    WH_TRY(wh_refuse_if_forked());
    /* Bytes are a quarter of the traffic, but would lose what a deeper image holds. */
    whet_dtype dtype = WHET_U8;
    bool in_turn = !with_data || count == 1;
    for (size_t i = 0; i < count; i++) {
        dtype = images[i].dtype == WHET_U8 ? dtype : WHET_F32;
        in_turn |= images[i].memory != WHET_MEMORY_HOST;
    }
    WH_TRY(wh_feed_pixels(feed, model, NULL, dtype, count));
    wh_shape one = wh_pixels_shape(&model->preprocessing, 1);
    size_t size = wh_bytes(dtype, &one);
    WH_TRY(wh_scratch_reserve(&feed->pixels, count * size));
    feed->tensors[0].data = feed->pixels.data;
    wh_thread_pool *pool = &executor->device->pool;
    resizing job = {feed, &model->preprocessing, images, count,
                    .threads = WH_MIN(count, (size_t)WH_MIN(pool->threads, WH_MOST_RESIZERS))};
    for (size_t i = 0; i < count; i++) {
        whet_status status = add_image(&job, model, executor, i, with_data, in_turn);
        if (status != WHET_OK)
            return WH_FAIL(status, "image %zu: %s", i, whet_last_error());
    }
    if (!in_turn)
        wh_run_pieces(pool, (int)job.threads, resize_share, &job);
    return job.failed ? WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory to resize images")
                      : WHET_OK;
}

whet_status wh_feed_move_target(wh_feed *feed, const whet_model *model, wh_executor *executor,
                                const whet_image *images, size_t count, whet_tensor *target)
{
    wh_shape shape = wh_tensor_shape(target);
    WH_REQUIRE((size_t)shape.dim[0] == count,
               "the targets have shape %s, and the batch has %zu images", wh_show(&shape).text,
               count);
    size_t size = wh_bytes(target->dtype, &shape);
    WH_TRY(wh_scratch_reserve(&feed->moved_targets, size));
    char *moved = feed->moved_targets.data;
    if (target->memory == WHET_MEMORY_HOST)
        memcpy(moved, target->data, size);
    else
        WH_TRY(wh_executor_copy(executor, WH_TO_HOST, moved, target->data, size));
    for (size_t i = 0; i < count; i++) {
        wh_affine map = wh_fit(&model->preprocessing, images[i].width, images[i].height);
        wh_task_of(model->task)->targets[0].move((float *)(moved + i * size / count), &shape, &map);
    }
    target->data = moved;
    target->memory = WHET_MEMORY_HOST;
    return WHET_OK;
}

static whet_value *per_channel_constant(whet_graph *graph, const double *triple, int64_t channels)
{
    float values[] = {(float)triple[0], (float)triple[1], (float)triple[2]};
    whet_tensor tensor = wh_tensor_over(values, WHET_F32, &WH_SHAPE(1, channels, 1, 1));
    return whet_graph_constant(graph, &tensor);
}

static whet_value *normalise(whet_graph *graph, whet_value *pixels,
                             const whet_preprocessing *preprocessing)
{
    int64_t channels = wh_channel_count(preprocessing->channels);
    whet_value *centred =
        WH_MAP(graph, subtract, pixels, per_channel_constant(graph, preprocessing->mean, channels));
    return WH_MAP(graph, divide, centred,
                  per_channel_constant(graph, preprocessing->std, channels));
}

static whet_value *in_model_order(whet_graph *graph, whet_value *images, const whet_model *model)
{
    return model->channels_last ? whet_op_transpose(graph, images, 4, (int[]){0, 2, 3, 1}) : images;
}

whet_value **wh_feed_model(whet_graph *graph, const wh_feed *feed, const whet_model *model,
                           const wh_executor *executor, wh_bind_weight bind, void *user)
{
    if (!graph)
        return NULL;
    whet_value *inputs[WH_MAX_INPUTS] = {NULL};
    whet_value *features = NULL;
    for (size_t i = 0; i < WH_MIN(feed->count, model->graph->inputs.count); i++) {
        const whet_value *declared = model->graph->inputs.items[i];
        wh_graph_set_origin(graph, declared->name);
        inputs[i] = wh_input_like(graph, &feed->tensors[i]);
        if (feed->is_features) {
            wh_shape shape =
                wh_pixels_shape(&model->preprocessing, (size_t)feed->tensors[0].shape[0]);
            features = inputs[i];
            inputs[i] =
                in_model_order(graph, wh_leaf(graph, WH_COMPUTED, NULL, WHET_F32, &shape), model);
        } else if (feed->is_pixels && i == 0) {
            inputs[i] =
                in_model_order(graph, normalise(graph, inputs[i], &model->preprocessing), model);
        } else if (declared->dtype == WHET_F32 && feed->tensors[i].dtype != WHET_F32) {
            inputs[i] = wh_convert(graph, inputs[i], WHET_F32, WHET_LAYOUT_AUTO);
        }
    }
    /* The reference folds nothing, so that comparing whole programs with it tests the folding. */
    wh_specialisation how = {model->graph, inputs, bind, user, executor->device->info.fuses};
    whet_value **map = model->kind->specialise(graph, model, &how);
    if (map && features)
        wh_replace_features(wh_find_features(model, map), features);
    wh_scale_outputs(graph, model, map);
    return map;
}
