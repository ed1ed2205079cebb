/* Class activation maps, by Grad-CAM (Selvaraju et al., 2017): the channels of the last feature
 * map, each weighted by the mean gradient that the class's logit has for it. After a global average
 * pool and a linear layer, that is the original CAM. A head that reads only a class token has no
 * gradient for that map, and is explained by attention. Both are found in the lowered graph, so
 * every kind of model is treated alike. */
#include "model/novelty.h"
#include "model/predict/predictor.h"
#include "model/task.h"
#include "tasks/heat.h"

#include <math.h>

/* Class, distillation and register tokens; and how far a transformer may merge its patches. */
enum { MOST_EXTRA_TOKENS = 8, MOST_MERGED = 16 };

typedef struct feature_map {
    whet_value *value;
    int64_t height;
    int64_t width;
    bool channels_first;
    int64_t extra_tokens; /* before those of the patches */
} feature_map;

/* Some operators keep what their gradients need only if they are told so as they are added. */
static whet_value *bind_differentiable(void *model, whet_graph *graph, const whet_value *weight)
{
    whet_value *value = wh_bind_constant(model, graph, weight);
    if (value)
        value->needs_gradient = true;
    return value;
}

/* By value, 1 more than the place of the last node that reads it on the way to the logits; or 0. */
static size_t *find_last_readers(whet_graph *graph, const whet_value *logits)
{
    size_t *last = wh_graph_allocate(graph, graph->values.count, sizeof *last);
    if (last)
        last[logits->id] = graph->nodes.count + 1;
    for (size_t i = graph->nodes.count; last && i-- > 0;) {
        const wh_node *node = graph->nodes.items[i];
        bool leads = last[node->out[0]->id] || (node->out[1] && last[node->out[1]->id]);
        for (int j = 0; leads && j < node->in_count; j++)
            last[node->in[j]->id] = WH_MAX(last[node->in[j]->id], i + 1);
    }
    return last;
}

static bool makes_grid(const whet_value *value)
{
    return (wh_is_made_by(value, WH_OP_CONV_FORWARD) || wh_is_made_by(value, WH_OP_MAX_POOL) ||
            wh_is_made_by(value, WH_OP_AVERAGE_POOL)) &&
           value->shape.dim[2] * value->shape.dim[3] > 1;
}

/* Sets `map` if the value has a vector for each position of `grid`, the last convolution's result,
 * or of a coarser one that tokens were merged into. There is one sample. */
static void match_grid(feature_map *map, whet_value *value, const wh_shape *grid)
{
    const int64_t *dim = value->shape.dim;
    int rank = value->shape.rank;
    if (rank == 4 && dim[0] == 1 && dim[2] == grid->dim[2] && dim[3] == grid->dim[3]) {
        *map = (feature_map){value, dim[2], dim[3], .channels_first = true};
        return;
    }
    for (int64_t merged = 1; merged <= MOST_MERGED; merged *= 2) {
        int64_t height = wh_divide_up(grid->dim[2], merged);
        int64_t width = wh_divide_up(grid->dim[3], merged);
        int64_t extra = rank == 3 ? dim[0] * dim[1] - height * width : 0;
        bool fits = rank == 4 ? dim[0] == 1 && dim[1] == height && dim[2] == width
                              : rank == 3 && extra >= 0 && extra <= MOST_EXTRA_TOKENS;
        if (fits && height * width > 1 && dim[rank - 1] >= grid->dim[1]) {
            *map = (feature_map){value, height, width, .extra_tokens = extra};
            return;
        }
    }
}

/* The last map that all paths to the logits go through. */
static feature_map find_feature_map(const whet_graph *graph, const size_t *last_readers)
{
    feature_map last = {0};
    const wh_shape *grid = NULL;
    size_t bypassed_until = last_readers[graph->inputs.items[0]->id];
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const wh_node *node = graph->nodes.items[i];
        whet_value *value = node->out[0];
        if (value->constant)
            continue;
        if (node->out[1])
            bypassed_until = WH_MAX(bypassed_until, last_readers[node->out[1]->id]);
        if (!last_readers[value->id])
            continue;
        grid = makes_grid(value) ? &value->shape : grid;
        if (grid && bypassed_until <= i + 1 && value->needs_gradient)
            match_grid(&last, value, grid);
        bypassed_until = WH_MAX(bypassed_until, last_readers[value->id]);
    }
    return last;
}

/* [positions, channels], or the other way round. */
static whet_value *as_matrix(whet_graph *graph, const feature_map *map, whet_value *x)
{
    int64_t positions = map->height * map->width;
    int64_t channels = wh_shape_count(&map->value->shape) / (positions + map->extra_tokens);
    if (map->channels_first)
        return wh_reshape(graph, x, WH_SHAPE(channels, positions));
    x = wh_reshape(graph, x, WH_SHAPE(positions + map->extra_tokens, channels));
    return wh_slice(graph, x, 0, map->extra_tokens, positions);
}

static whet_value *activation_map(whet_graph *graph, const feature_map *map, whet_value *gradient)
{
    int positions = map->channels_first;
    whet_value *features = as_matrix(graph, map, map->value);
    whet_value *weights = whet_op_mean(graph, as_matrix(graph, map, gradient), 1, &positions, true);
    whet_value *sums = wh_sum(graph, WH_MAP(graph, multiply, features, weights), 1U << !positions);
    /* Attention has told every token of the object, so only what is above their mean counts. */
    if (map->extra_tokens)
        sums = WH_MAP(graph, subtract, sums, whet_op_mean(graph, sums, 1, &positions, true));
    return wh_reshape(graph, sums, WH_SHAPE(map->height, map->width));
}

/* What the class token attends to, weighted by its gradient where that is positive, and summed over
 * the heads and the layers: the first order of Chefer et al.'s relevance (2021), less its mean. Of
 * an attention's two products between activations, the second takes the weights. */
static whet_value *attention_map(whet_graph *graph, const feature_map *map,
                                 whet_value *const *gradients)
{
    int64_t patches = map->height * map->width;
    int64_t tokens = patches + map->extra_tokens;
    whet_value *total = NULL;
    for (size_t i = 0, products = 0; graph->nodes.items[i] != map->value->producer; i++) {
        const wh_node *node = graph->nodes.items[i];
        if (node->op->code != WH_OP_MATMUL || node->in[0]->constant || node->in[1]->constant)
            continue;
        whet_value *weights = node->in[0];
        if (products++ % 2 == 0 || !gradients[weights->id] ||
            whet_value_size(weights, -1) != tokens || whet_value_size(weights, -2) != tokens)
            continue;
        wh_shape heads =
            WH_SHAPE(wh_shape_count(&weights->shape) / tokens / tokens, tokens, tokens);
        whet_value *relevance =
            WH_MAP(graph, multiply, wh_slice(graph, wh_reshape(graph, weights, heads), 1, 0, 1),
                   wh_slice(graph, wh_reshape(graph, gradients[weights->id], heads), 1, 0, 1));
        relevance = wh_sum(graph, WH_MAP(graph, relu, relevance), 1U << 0);
        total = total ? WH_MAP(graph, add, total, relevance) : relevance;
    }
    if (!total)
        return NULL;
    total = wh_slice(graph, total, 2, map->extra_tokens, patches);
    total = WH_MAP(graph, subtract, total, whet_op_mean(graph, total, 1, (int[]){2}, true));
    return wh_reshape(graph, total, WH_SHAPE(map->height, map->width));
}

/* The class is a second input, as a one-hot row, so that one program serves all. */
static whet_graph *build_graph(whet_predictor *predictor, const whet_tensor *one_hot)
{
    whet_model *model = predictor->model;
    whet_graph *graph = wh_executor_graph(&predictor->executor);
    /* Its kernels would keep the attention weights to themselves. */
    predictor->executor.lowering.fused_attention = false;
    whet_value **values = wh_feed_model(graph, &predictor->feed, model, &predictor->executor,
                                        bind_differentiable, model);
    whet_value *logits = values ? values[model->graph->outputs.items[0].value->id] : NULL;
    const size_t *last_readers = logits ? find_last_readers(graph, logits) : NULL;
    if (!last_readers)
        return graph;
    feature_map map = find_feature_map(graph, last_readers);
    for (size_t i = 0; map.value && i < graph->values.count; i++) {
        whet_value *value = graph->values.items[i];
        value->needs_gradient &= !value->constant && (map.extra_tokens || i >= map.value->id);
    }
    whet_value **gradients =
        map.value ? wh_add_gradients(graph, logits, wh_input_like(graph, one_hot), NULL, NULL)
                  : NULL;
    if (!gradients || !gradients[map.value->id]) {
        wh_graph_record(graph, WH_FAIL(WHET_UNSUPPORTED,
                                       "the model cannot be explained, as no convolution gives it "
                                       "a feature map that its logits have a gradient for"));
        return graph;
    }
    graph->origin = "explanation";
    graph->keep_f32 = true;
    whet_graph_output(graph, "heat", activation_map(graph, &map, gradients[map.value->id]));
    if (map.extra_tokens)
        wh_offer_output(graph, "attention", attention_map(graph, &map, gradients));
    graph->keep_f32 = false;
    return graph;
}

static bool is_all_zeros(const whet_tensor *map)
{
    bool is = true;
    for (int64_t i = 0; i < map->shape[0] * map->shape[1]; i++)
        is &= ((const float *)map->data)[i] == 0;
    return is;
}

static whet_status run_program(whet_tensor *map, whet_predictor *predictor, const float *one_hot)
{
    wh_executor *executor = &predictor->executor;
    whet_tensor inputs[] = {
        predictor->feed.tensors[0],
        wh_tensor_over(one_hot, WHET_F32, &WH_SHAPE(1, (int64_t)predictor->model->class_count))};
    wh_program *program = wh_executor_find(executor, WH_EXPLAINING, inputs, WH_COUNT(inputs));
    if (!program)
        WH_TRY(wh_executor_compile(executor, build_graph(predictor, &inputs[1]), WH_EXPLAINING,
                                   &program));
    WH_TRY(wh_program_feed(program, inputs));
    WH_TRY(wh_program_run(program, NULL));
    WH_TRY(wh_program_output(program, 0, WHET_MEMORY_HOST, map));
    return program->graph->outputs.count > 1 && is_all_zeros(map)
               ? wh_program_output(program, 1, WHET_MEMORY_HOST, map)
               : WHET_OK;
}

/* Keeps what speaks for the class, and scales the most to 1. */
static void rectify(float *heat, size_t count)
{
    float most = 0;
    for (size_t i = 0; i < count; i++)
        most = heat[i] > most ? heat[i] : most;
    for (size_t i = 0; i < count; i++)
        heat[i] = heat[i] > 0 ? heat[i] / most : 0;
}

whet_status whet_predictor_explain(whet_predictor *predictor, const whet_image *image, size_t index,
                                   float *heat)
{
    WH_NOT_NULL(predictor);
    WH_NOT_NULL(image);
    WH_NOT_NULL(heat);
    WH_TRY(wh_predictor_refresh(predictor));
    const whet_model *model = predictor->model;
    WH_REQUIRE(wh_classifies(model->task),
               "an explanation needs a classifier, and the model's task is '%s'",
               wh_task_of(model->task)->name);
    WH_REQUIRE(index < model->class_count, "the model has %zu classes, so there is no class %zu",
               model->class_count, index);
    WH_TRY(wh_feed_images(&predictor->feed, model, &predictor->executor, image, 1, true));
    float *one_hot;
    WH_NEW(one_hot, model->class_count);
    one_hot[index] = 1;
    whet_tensor map;
    whet_status status = run_program(&map, predictor, one_hot);
    free(one_hot);
    WH_TRY(status);
    if (!wh_all_finite(map.data, (size_t)(map.shape[0] * map.shape[1])))
        return wh_not_finite("the class activation map is not finite");
    wh_affine fit = wh_fit(&model->preprocessing, image->width, image->height);
    wh_unwarp_heat(heat, &(wh_heat_map){map.data, map.shape[0], map.shape[1]}, &fit);
    rectify(heat, (size_t)image->width * (size_t)image->height);
    return WHET_OK;
}
