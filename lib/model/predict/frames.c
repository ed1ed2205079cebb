/* A frame's way to a model's pixels, as a graph: levels, the host's own filter weights down and
 * then across, colours and padding. The host resizes across first, so bytes may differ by a
 * rounding. */
#include "model/predict/frames.h"

#include "core/random.h"
#include "data/transform/filter.h"
#include "ops/sampling/resample.h"
#include "runtime/program.h"

enum { LEAST_PIXELS = 1 << 18 };

void wh_frames_release(wh_frames *frames, whet_device *device)
{
    if (frames->pixels)
        wh_device_release(device, frames->pixels, frames->size);
    *frames = (wh_frames){0};
}

/* All that a frame's program depends on, beside the model. */
static uint64_t form_of(const whet_image *image)
{
    const double facts[] = {image->width,  image->height, (double)(ptrdiff_t)image->row_stride,
                            image->format, image->dtype,  image->memory,
                            image->black,  image->white};
    return wh_hash(0, facts, sizeof facts);
}

bool wh_are_gpu_frames(const whet_device *device, const whet_image *images, size_t count)
{
    if (device->info.host_memory || !images || count == 0 || count > WH_MAX_ELEMENTS ||
        images->memory != WHET_MEMORY_DEVICE)
        return false;
    whet_image first = *images;
    bool are = wh_image_complete(&first) == WHET_OK &&
               (int64_t)first.width * first.height >= LEAST_PIXELS &&
               first.row_stride % wh_dtype_size(first.dtype) == 0 &&
               llabs((ptrdiff_t)first.row_stride) <= WH_MAX_ELEMENTS / first.height;
    for (size_t i = 1; are && i < count; i++)
        are = form_of(&images[i]) == form_of(images);
    return are;
}

/* One axis of the fit. */
typedef struct resized_axis {
    wh_table table;
    float *inside; /* for each output: 1, or 0 in the padding */
} resized_axis;

static resized_axis resize_axis(whet_graph *graph, const wh_axis_map *map, whet_filter kind,
                                int length, bool reversed)
{
    wh_axis_filter filter;
    size_t size = 0;
    wh_filter_lay_out(&filter, map, map->size, kind, NULL, &size);
    char *block = wh_graph_allocate(graph, size, 1);
    resized_axis axis = {wh_new_table(graph, map->size, WH_MIN(filter.width, length)),
                         wh_graph_allocate(graph, (size_t)map->size, sizeof(float))};
    if (!wh_graph_ok(graph))
        return axis;
    wh_filter_lay_out(&filter, map, map->size, kind, block, &(size_t){0});
    wh_filter_fill(&filter, map, kind);
    for (int i = 0; i < map->size; i++) {
        int first = filter.first[i];
        axis.inside[i] = filter.count[i] > 0 ? 1 : 0;
        wh_table_start(&axis.table, i, reversed ? length - first - filter.count[i] : first, length);
        for (int tap = 0; tap < filter.count[i]; tap++)
            wh_table_add(&axis.table, i, reversed ? length - 1 - first - tap : first + tap,
                         ldexp(filter.weights[i * filter.width + tap], -WH_WEIGHT_BITS));
    }
    return axis;
}

static whet_value *along(whet_graph *graph, const float *numbers, int64_t count, int axis)
{
    wh_shape shape = WH_SHAPE(1, 1, 1, 1);
    shape.dim[axis] = count;
    whet_tensor tensor = wh_tensor_over(numbers, WHET_F32, &shape);
    return numbers ? whet_graph_constant(graph, &tensor) : NULL;
}

static whet_value *clip(whet_graph *graph, whet_value *x)
{
    return WH_MAP(graph, clamp, x, wh_number(graph, 0), wh_number(graph, 255));
}

static whet_value *apply_levels(whet_graph *graph, whet_value *samples, wh_levels levels)
{
    whet_value *x = WH_MAP(graph, standardise, samples, wh_number(graph, levels.black),
                           wh_number(graph, 255.0 / (levels.white - levels.black)));
    return levels.clips ? WH_MAP(graph, select, WH_MAP(graph, equal, x, x), clip(graph, x),
                                 wh_number(graph, 0))
                        : x;
}

/* How much of the frame's channel `from` goes into the model's channel `to`. */
static float colour_share(whet_pixel_format frame, whet_pixel_format model, int from, int to)
{
    static const float luma[] = {0.299F, 0.587F, 0.114F};
    int colour = wh_is_blue_first(frame) ? 2 - from : from;
    if (frame == WHET_PIXEL_GREY)
        return 1;
    if (model == WHET_PIXEL_GREY)
        return luma[colour];
    return colour == (wh_is_blue_first(model) ? 2 - to : to) ? 1 : 0;
}

static whet_value *convert_colours(whet_graph *graph, whet_value *x, whet_pixel_format frame,
                                   whet_pixel_format model)
{
    whet_value *sum = wh_number(graph, 0);
    for (int from = 0; from < WH_MIN(wh_channel_count(frame), 3); from++) {
        float shares[3];
        for (int to = 0; to < 3; to++)
            shares[to] = colour_share(frame, model, from, to);
        whet_value *part = WH_MAP(graph, multiply, wh_slice(graph, x, 1, from, 1),
                                  along(graph, shares, wh_channel_count(model), 1));
        sum = WH_MAP(graph, add, sum, part);
    }
    return sum;
}

static whet_value *channels_first(whet_graph *graph, whet_value *x, wh_shape channels_last)
{
    return whet_op_transpose(graph, wh_reshape(graph, x, channels_last), 4, (int[]){0, 3, 1, 2});
}

static void add_resizing(whet_graph *graph, const whet_tensor *rows, const whet_image *image,
                         const whet_preprocessing *input)
{
    wh_levels levels = wh_levels_for(image, input);
    bool whole = wh_is_plain_bytes(image, levels);
    wh_affine map = wh_fit(input, image->width, image->height);
    resized_axis down =
        resize_axis(graph, &map.y, input->filter, image->height, (ptrdiff_t)image->row_stride < 0);
    resized_axis across = resize_axis(graph, &map.x, input->filter, image->width, false);
    int64_t channels = wh_channel_count(image->format);
    int64_t line = image->width * channels;
    graph->origin = "resizing";
    graph->keep_f32 = true;
    whet_value *x =
        apply_levels(graph, wh_slice(graph, wh_input_like(graph, rows), 1, 0, line), levels);
    /* Going down, a whole line is one pixel of many channels, which kernels read in vectors. */
    x = channels_first(graph, x, WH_SHAPE(1, image->height, 1, line));
    x = whet_op_transpose(graph, wh_resample_image(graph, x, &down.table, NULL), 4,
                          (int[]){0, 2, 3, 1});
    x = channels_first(graph, x, WH_SHAPE(1, input->height, image->width, channels));
    x = wh_resample_image(graph, whole ? clip(graph, x) : x, NULL, &across.table);
    x = convert_colours(graph, whole ? clip(graph, x) : x, image->format, input->channels);
    float padding[3];
    for (int i = 0; i < 3; i++)
        padding[i] = (float)wh_padding_colour(input, i);
    whet_value *inside = WH_MAP(graph, multiply, along(graph, down.inside, input->height, 2),
                                along(graph, across.inside, input->width, 3));
    x = WH_MAP(graph, select, inside, x,
               along(graph, padding, wh_channel_count(input->channels), 1));
    whet_graph_output(graph, "pixels", whole ? WH_MAP(graph, round, x) : x);
}

/* The program's input has whole rows, of which the last in memory may end early in the frame. */
static whet_status resize_frame(void *to, const whet_model *model, wh_executor *executor,
                                const whet_image *image, bool with_data)
{
    ptrdiff_t stride = (ptrdiff_t)image->row_stride;
    whet_tensor rows = wh_tensor_over(
        NULL, image->dtype,
        &WH_SHAPE(image->height, llabs(stride) / (int64_t)wh_dtype_size(image->dtype)));
    wh_program *program = wh_executor_find(executor, form_of(image), &rows, 1);
    if (!program) {
        whet_graph *graph = wh_executor_graph(executor);
        if (graph)
            add_resizing(graph, &rows, image, &model->preprocessing);
        WH_TRY(wh_executor_compile(executor, graph, form_of(image), &program));
    }
    ptrdiff_t reach = (image->height - 1) * stride;
    size_t size = (size_t)llabs(reach) + (size_t)image->width * wh_pixel_size(image);
    WH_TRY(with_data ? wh_executor_copy(executor, WH_WITHIN_DEVICE,
                                        wh_value_address(program, program->graph->inputs.items[0]),
                                        (const char *)image->data + WH_MIN(reach, 0), size)
                     : wh_program_feed(program, &rows));
    whet_tensor pixels;
    WH_TRY(wh_program_run(program, NULL));
    WH_TRY(wh_program_output(program, 0, WHET_MEMORY_DEVICE, &pixels));
    wh_shape shape = wh_tensor_shape(&pixels);
    return wh_executor_copy(executor, WH_WITHIN_DEVICE, to, pixels.data,
                            wh_bytes(WHET_F32, &shape));
}

static whet_status add_frame(void *to, wh_feed *feed, const whet_model *model,
                             wh_executor *executor, whet_image image, bool with_data)
{
    WH_TRY(wh_image_complete(&image));
    WH_REQUIRE(image.data || !with_data, "its data is NULL");
    /* The first deep frame is downloaded all the same, to compare its values with its levels. */
    if (!feed->is_judged &&
        !wh_is_plain_bytes(&image, wh_levels_for(&image, &model->preprocessing))) {
        whet_image fetched = image;
        WH_TRY(wh_feed_fetch(feed, model, executor, &fetched, with_data));
        feed->is_judged = with_data;
    }
    return resize_frame(to, model, executor, &image, with_data);
}

whet_status wh_feed_frames(wh_frames *frames, wh_feed *feed, const whet_model *model,
                           wh_executor *executor, const whet_image *images, size_t count,
                           bool with_data)
{
    wh_shape one = wh_pixels_shape(&model->preprocessing, 1);
    size_t size = wh_bytes(WHET_F32, &one);
    WH_TRY(wh_feed_pixels(feed, model, NULL, WHET_F32, count));
    if (frames->size < count * size) {
        WH_TRY(wh_executor_wait(executor));
        wh_frames_release(frames, executor->device);
        WH_TRY(wh_device_allocate(executor->device, count * size, &frames->pixels));
        frames->size = count * size;
    }
    feed->tensors[0].data = frames->pixels;
    feed->tensors[0].memory = WHET_MEMORY_DEVICE;
    feed->tensors[0].layout = WHET_LAYOUT_PLAIN;
    for (size_t i = 0; i < count; i++) {
        whet_status status = add_frame((char *)frames->pixels + i * size, feed, model, executor,
                                       images[i], with_data);
        if (status != WHET_OK)
            return WH_FAIL(status, "image %zu: %s", i, whet_last_error());
    }
    return WHET_OK;
}
