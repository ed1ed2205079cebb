/* Predictors and their results. */
#include "model/predict/predictor.h"

#include "model/task.h"

/* A task's outputs, the embedding and the two of novelty come after the graph's own. */
enum { ADDED_OUTPUTS = WH_MAX_TASK_OUTPUTS + 3 };

void whet_predictor_options_init(whet_predictor_options *options, size_t size)
{
    wh_sized_write(options, size, &(whet_predictor_options){0}, sizeof *options);
}

static whet_status start(whet_predictor *predictor, whet_device *device, void *stream)
{
    WH_NEW(predictor->result.tensors, predictor->shared->graph->outputs.count + ADDED_OUTPUTS);
    WH_TRY(wh_model_copy(&predictor->model, predictor->shared, NULL, 0));
    return wh_executor_open(&predictor->executor, device, false, stream);
}

whet_status whet_predictor_create(whet_predictor **out, whet_model *model, whet_device *device,
                                  const whet_predictor_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(model);
    WH_NOT_NULL(device);
    WH_READ_OPTIONS(whet_predictor_options, known, options);
    WH_REQUIRE((unsigned)known.output_memory <= WHET_MEMORY_DEVICE,
               "the output memory %d is unknown", (int)known.output_memory);
    whet_predictor *predictor;
    WH_NEW(predictor, 1);
    atomic_fetch_add(&model->references, 1);
    predictor->shared = model;
    predictor->result.model = model;
    predictor->output_memory = known.output_memory;
    predictor->own_stream = !known.stream;
    whet_status status = start(predictor, device, known.stream);
    if (status == WHET_OK)
        *out = predictor;
    else
        whet_predictor_free(predictor);
    return status;
}

void whet_predictor_free(whet_predictor *predictor)
{
    if (!predictor)
        return;
    wh_frames_release(&predictor->frames, predictor->executor.device);
    wh_executor_close(&predictor->executor);
    wh_feed_release(&predictor->feed);
    wh_stitcher_release(&predictor->stitcher);
    whet_model_free(predictor->model);
    whet_model_free(predictor->shared);
    free(predictor->result.tensors);
    free(predictor);
}

whet_status wh_predictor_refresh(whet_predictor *predictor)
{
    predictor->result.graph = NULL;
    predictor->result.stitched = NULL;
    if (atomic_load(&predictor->shared->version) == atomic_load(&predictor->model->version))
        return WHET_OK;
    whet_model *fresh;
    WH_TRY(wh_model_copy(&fresh, predictor->shared, NULL, 0));
    wh_executor_clear(&predictor->executor);
    whet_model_free(predictor->model);
    predictor->model = fresh;
    return WHET_OK;
}

static whet_graph *build_graph(whet_predictor *predictor)
{
    const whet_graph *source = predictor->model->graph;
    whet_graph *graph = wh_executor_graph(&predictor->executor);
    whet_value **map = wh_feed_model(graph, &predictor->feed, predictor->model,
                                     &predictor->executor, wh_bind_constant, predictor->model);
    if (!map)
        return graph;
    for (size_t i = 0; i < source->outputs.count; i++) {
        const wh_named_value *output = &source->outputs.items[i];
        if (wh_is_hidden_output(predictor->model, output->name))
            continue;
        if (i == 0 || (map[output->value->id] && strcmp(output->name, "aux_logits") != 0))
            whet_graph_output(graph, output->name, map[output->value->id]);
    }
    wh_add_task_outputs(graph, predictor->model, map);
    return graph;
}

/* fp16 ends at 65504, which the weights of a model trained in f32 or bf16 can pass. The first time
 * that this shows in the first output, a warning names the layer. The debug option has its own. */
static whet_status warn_of_overflow(whet_predictor *predictor, wh_program *program)
{
    const whet_tensor *first = &predictor->result.tensors[0];
    wh_shape shape = wh_tensor_shape(first);
    if (predictor->has_warned || predictor->executor.precision != WHET_PRECISION_FP16 ||
        predictor->executor.observer || predictor->executor.device->options.debug ||
        first->memory != WHET_MEMORY_HOST || first->dtype != WHET_F32 ||
        wh_all_finite(first->data, (size_t)wh_shape_count(&shape)))
        return WHET_OK;
    char name[WH_GROUP_NAME_SIZE] = "the input or a weight";
    WH_TRY(wh_find_first_not_finite(program, name));
    wh_log(predictor->executor.device, WHET_LOG_WARNING,
           "the output '%s' is not finite, starting from %s; fp16 holds nothing above 65504, so "
           "use the precision bf16 or f32",
           program->graph->outputs.items[0].name, name);
    predictor->has_warned = true;
    /* The search stopped part of the way. */
    return wh_program_run(program, NULL);
}

/* Cuts an output in host memory to the positions that a suppression filled. */
static void cut_to_count(whet_tensor *tensor, const whet_tensor *count)
{
    wh_shape shape = wh_tensor_shape(tensor);
    int axis = count->rank - 1;
    if (tensor->memory != WHET_MEMORY_HOST || count->dtype != WHET_I32 || axis < 0 ||
        axis >= shape.rank)
        return;
    size_t row = (size_t)wh_shape_span(&shape, axis + 1, shape.rank) * wh_dtype_size(tensor->dtype);
    tensor->shape[axis] = WH_MIN(WH_MAX(*(const int32_t *)count->data, 0), shape.dim[axis]);
    size_t kept = (size_t)tensor->shape[axis] * row;
    for (size_t i = 1; i < (size_t)wh_shape_span(&shape, 0, axis); i++)
        memmove((char *)tensor->data + i * kept,
                (const char *)tensor->data + i * (size_t)shape.dim[axis] * row, kept);
}

static void cut_to_counts(const whet_graph *graph, whet_tensor *tensors)
{
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const char *name = graph->outputs.items[i].name;
        const char *suffix = strstr(name, WH_COUNT_SUFFIX);
        for (size_t j = 0; suffix && j < i; j++) {
            const char *other = graph->outputs.items[j].name;
            if (strlen(other) == (size_t)(suffix - name) &&
                strncmp(other, name, strlen(other)) == 0)
                cut_to_count(&tensors[j], &tensors[i]);
        }
    }
}

whet_status wh_predictor_run_feed(whet_predictor *predictor, const whet_result **result)
{
    wh_executor *executor = &predictor->executor;
    const wh_feed *feed = &predictor->feed;
    wh_program *program = wh_executor_find(executor, feed->is_pixels, feed->tensors, feed->count);
    if (!program)
        WH_TRY(wh_executor_compile(executor, build_graph(predictor), feed->is_pixels, &program));
    WH_TRY(wh_program_feed(program, feed->tensors));
    WH_TRY(wh_program_run(program, NULL));
    for (size_t i = 0; i < program->graph->outputs.count; i++)
        WH_TRY(
            wh_program_output(program, i, predictor->output_memory, &predictor->result.tensors[i]));
    /* Nothing could be ordered after a stream that the caller cannot see. */
    if (predictor->output_memory == WHET_MEMORY_DEVICE && predictor->own_stream)
        WH_TRY(wh_executor_wait(executor));
    if (result) {
        WH_TRY(warn_of_overflow(predictor, program));
        cut_to_counts(program->graph, predictor->result.tensors);
        predictor->result.graph = program->graph;
        predictor->result.preprocessing = predictor->model->preprocessing;
        *result = &predictor->result;
    }
    return WHET_OK;
}

/* Of all the outputs, only the one that is stitched is computed. */
static whet_graph *build_tile_graph(whet_predictor *predictor)
{
    whet_graph *graph = build_graph(predictor);
    if (!wh_graph_ok(graph))
        return graph;
    whet_value *output = wh_tile_output(graph, predictor->model);
    graph->outputs.count = 0;
    whet_graph_output(graph, "tiles", output);
    return graph;
}

static whet_status run_tiles(whet_predictor *predictor, whet_image image, wh_stitched *result,
                             bool with_data)
{
    enum { TAG = 2 }; /* the other programs have 0 or 1 */
    const whet_model *model = predictor->model;
    wh_executor *executor = &predictor->executor;
    wh_feed *feed = &predictor->feed;
    WH_TRY(wh_feed_fetch(feed, model, executor, &image, with_data));
    wh_tiling tiling = wh_plan_tiles(model, executor->device, &image);
    /* Preparing needs only the first row, whose batches have every size. */
    while (wh_next_tiles(&tiling) && (with_data || tiling.row == 0)) {
        WH_TRY(wh_feed_tiles(feed, model, &tiling, &image));
        wh_program *program = wh_executor_find(executor, TAG, feed->tensors, 1);
        if (!program)
            WH_TRY(wh_executor_compile(executor, build_tile_graph(predictor), TAG, &program));
        whet_tensor output;
        WH_TRY(wh_program_feed(program, feed->tensors));
        WH_TRY(wh_program_run(program, NULL));
        WH_TRY(wh_program_output(program, 0, WHET_MEMORY_HOST, &output));
        WH_TRY(wh_stitch(&predictor->stitcher, result, model->task, &tiling, &output));
    }
    return WHET_OK;
}

static whet_status run_tiled(whet_predictor *predictor, const whet_image *images, size_t count,
                             const whet_result **result)
{
    wh_stitcher *stitcher = &predictor->stitcher;
    WH_TRY(wh_check_tiling(predictor->model));
    WH_REQUIRE(images && count > 0 && count <= WH_MAX_ELEMENTS, "a batch needs at least one image");
    WH_TRY(wh_stitcher_prepare(stitcher, predictor->model->task, count));
    for (size_t i = 0; i < count; i++) {
        whet_status status =
            run_tiles(predictor, images[i], &stitcher->images.items[i], result != NULL);
        if (status != WHET_OK)
            return WH_FAIL(status, "image %zu: %s", i, whet_last_error());
    }
    if (!result)
        return WHET_OK;
    whet_result *own = &predictor->result;
    memcpy(own->tensors, stitcher->images.items[0].tensors,
           sizeof stitcher->images.items[0].tensors);
    own->graph = stitcher->names;
    own->preprocessing = predictor->model->preprocessing;
    own->stitched = stitcher->images.items;
    own->stitched_count = count;
    *result = own;
    return WHET_OK;
}

/* Without a result, the run is on zeros and only prepares. */
static whet_status run_images(whet_predictor *predictor, const whet_image *images, size_t count,
                              const whet_result **result)
{
    WH_REQUIRE(predictor, "the predictor is NULL");
    WH_TRY(wh_predictor_refresh(predictor));
    if (wh_is_tiled(&predictor->model->preprocessing))
        return run_tiled(predictor, images, count, result);
    wh_executor *executor = &predictor->executor;
    if (wh_are_gpu_frames(executor->device, images, count))
        WH_TRY(wh_feed_frames(&predictor->frames, &predictor->feed, predictor->model, executor,
                              images, count, result != NULL));
    else
        WH_TRY(wh_feed_images(&predictor->feed, predictor->model, executor, images, count,
                              result != NULL));
    return wh_predictor_run_feed(predictor, result);
}

static whet_status run_tensors(whet_predictor *predictor, const whet_tensor *inputs, size_t count,
                               const whet_result **result)
{
    WH_REQUIRE(predictor, "the predictor is NULL");
    WH_TRY(wh_predictor_refresh(predictor));
    WH_TRY(wh_feed_tensors(&predictor->feed, predictor->model, inputs, count, result != NULL));
    return wh_predictor_run_feed(predictor, result);
}

whet_status whet_predictor_run_images(whet_predictor *predictor, const whet_image *images,
                                      size_t count, const whet_result **result)
{
    WH_CLEAR_OUT(result);
    return run_images(predictor, images, count, result);
}

whet_status whet_predictor_run(whet_predictor *predictor, const whet_tensor *inputs, size_t count,
                               const whet_result **result)
{
    WH_CLEAR_OUT(result);
    return run_tensors(predictor, inputs, count, result);
}

whet_status whet_predictor_prepare_images(whet_predictor *predictor, const whet_image *images,
                                          size_t count)
{
    return run_images(predictor, images, count, NULL);
}

whet_status whet_predictor_prepare(whet_predictor *predictor, const whet_tensor *inputs,
                                   size_t count)
{
    return run_tensors(predictor, inputs, count, NULL);
}
