/* The pyramid is built as a graph of its own, whose inputs stand for the backbone's maps. That
 * graph is then written into the document in place of its old head. */
#include "model/imported_pyramid.h"

#include "onnx/edits/detector.h"
#include "onnx/export.h"

/* The inputs are the image, and each map with perhaps its patches. */
typedef struct graft {
    whet_graph *graph;
    const wh_translation *sample;
    int inputs[1 + 2 * WH_MAX_FEATURE_MAPS];
} graft;

/* Two translations at one size number their values alike. */
static int find_value(const wh_translation *sample, const whet_value *value)
{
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

static whet_status build(graft *at, const wh_backbone *found)
{
    enum { PLACEHOLDERS = 2 };
    whet_value *image = wh_image_input(at->graph, 3);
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
    wh_dense_layers layers = wh_pyramid_head(at->graph, &backbone, image, PLACEHOLDERS);
    whet_graph_output(at->graph, "output", wh_exported_detections(at->graph, &layers));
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

whet_status wh_graft_pyramid(wh_onnx *document, const wh_translation *sample,
                             const whet_model *model, uint64_t seed)
{
    whet_graph *sized;
    wh_backbone found;
    WH_TRY(wh_model_backbone(&sized, &found, model, 1));
    graft at = {.sample = sample, .inputs = {wh_onnx_image(document)}};
    whet_status status = whet_graph_create(&at.graph);
    if (status == WHET_OK)
        status = build(&at, &found);
    if (status == WHET_OK)
        status = write_into(document, &at, seed);
    whet_graph_free(at.graph);
    whet_graph_free(sized);
    return status;
}
