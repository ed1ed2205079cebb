/* The decoder is built as a graph of its own, whose inputs stand for the backbone's maps. That
 * graph is then written into the document in place of its old head. */
#include "model/kinds/imported_decoder.h"

#include "heads.h"
#include "onnx/edits/detector.h"
#include "onnx/export.h"
#include "onnx/translation/sizes.h"
#include "ops/ops.h"

/* The inputs are the image, and each map with perhaps its patches. */
typedef struct graft {
    whet_graph *graph;
    const wh_translation *sample;
    int inputs[1 + 2 * WH_MAX_FEATURE_MAPS];
} graft;

/* Two translations at one size number their values alike. Only a model's has aliases, for outputs.
 */
static int find_value(const wh_translation *sample, const whet_value *value)
{
    while (value->producer && value->producer->op == &wh_op_alias)
        value = value->producer->in[0];
    for (size_t i = 0; i < sample->document->values.count; i++)
        if (sample->terms[i] && sample->terms[i]->value && sample->terms[i]->value->id == value->id)
            return (int)i;
    return WH_ABSENT;
}

/* NULL for a value inside one of the document's nodes. */
static whet_value *stand_in(graft *at, const whet_value *value)
{
    int found = find_value(at->sample, value);
    wh_shape shape = value->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (axis != (shape.rank == 4 ? 1 : 2))
            shape.dim[axis] = WHET_UNKNOWN;
    at->inputs[at->graph->inputs.count] = found;
    return found == WH_ABSENT ? NULL
                              : whet_graph_input(at->graph, WH_NAME("map %zu", value->id), WHET_F32,
                                                 shape.rank, shape.dim);
}

static void add_decoder(whet_graph *graph, const wh_backbone *backbone, whet_value *image,
                        whet_task task)
{
    enum { PLACEHOLDERS = 2 };
    if (wh_finds_anomalies(task)) {
        wh_patch_outputs outputs = wh_patchcore_head(graph, backbone, image);
        whet_graph_output(graph, "heat_map", outputs.heat_map);
        whet_graph_output(graph, "score", outputs.score);
    } else if (wh_finds_boxes(task)) {
        wh_dense_layers layers = wh_pyramid_head(graph, backbone, image, PLACEHOLDERS);
        whet_graph_output(graph, "output", wh_exported_detections(graph, &layers));
    } else {
        whet_graph_output(graph, "output", wh_unet_head(graph, backbone, image, PLACEHOLDERS));
    }
}

static whet_status build(graft *at, const wh_backbone *found, const whet_model *model,
                         whet_task task)
{
    whet_value *image = wh_image_input(at->graph, wh_channel_count(model->preprocessing.channels));
    wh_backbone backbone = {0};
    for (int i = 0; i < found->count; i++) {
        wh_feature_map map = found->maps[i];
        map.value = stand_in(at, map.value);
        if (map.value && (!map.patches || (map.patches = stand_in(at, map.patches))))
            wh_add_map(&backbone, &map);
    }
    WH_TRY(whet_graph_status(at->graph));
    if (backbone.count == 0)
        return WH_FAIL(WHET_UNSUPPORTED, "none of the graph's nodes gives a feature map");
    add_decoder(at->graph, &backbone, image, task);
    return whet_graph_status(at->graph);
}

static whet_status write_into(wh_onnx *document, const graft *at, uint64_t seed)
{
    const wh_value_list *weights = &at->graph->weights;
    wh_blob **blobs = wh_graph_allocate(at->graph, weights->count, sizeof(wh_blob *));
    if (!blobs)
        return WHET_OUT_OF_MEMORY;
    whet_status status = WHET_OK;
    for (size_t i = 0; status == WHET_OK && i < weights->count; i++)
        if (!(blobs[i] = wh_initial_blob(weights->items[i], seed)))
            status = WHET_OUT_OF_MEMORY;
    if (status == WHET_OK)
        status = wh_onnx_replace_end(document, at->graph, blobs, at->inputs);
    for (size_t i = 0; i < weights->count; i++)
        wh_blob_release(blobs[i]);
    return status;
}

/* The decoder reads sizes from its inputs, which would make the document's size look built in. */
static void declare_size_free(wh_onnx *document)
{
    int height = wh_onnx_is_channels_last(document) ? 1 : 2;
    wh_shape *shape = &document->values.items[document->inputs.items[0]].shape;
    shape->dim[height] = shape->dim[height + 1] = WHET_UNKNOWN;
}

whet_status wh_graft_decoder(wh_onnx *document, const wh_translation *sample,
                             const whet_model *model, whet_task task, uint64_t seed)
{
    whet_graph *sized;
    wh_backbone found;
    WH_TRY(wh_model_backbone(&sized, &found, model, 1));
    graft at = {.sample = sample};
    whet_status status = whet_graph_create(&at.graph);
    if (status == WHET_OK)
        status = build(&at, &found, model, task);
    /* This may add a value, of which the sample knows nothing. */
    at.inputs[0] = wh_onnx_image(document);
    if (status == WHET_OK)
        status = write_into(document, &at, seed);
    if (status == WHET_OK && document->size_is_free && !wh_finds_boxes(task))
        declare_size_free(document);
    whet_graph_free(at.graph);
    whet_graph_free(sized);
    return status;
}

int wh_find_patches(const wh_onnx *document)
{
    const wh_onnx_node *nodes = document->main.nodes.items;
    for (size_t i = 0; document->main.outputs.count == 2 && i < document->main.nodes.count; i++) {
        int turn = wh_onnx_is(&nodes[i], "MatMul") ? document->values.items[nodes[i].in[1]].producer
                                                   : WH_ABSENT;
        if (turn >= 0 && wh_onnx_is(&nodes[turn], "Transpose") &&
            strcmp(document->values.items[nodes[turn].in[0]].name, WH_MEMORY_BANK) == 0)
            return nodes[i].in[0];
    }
    return WH_ABSENT;
}
