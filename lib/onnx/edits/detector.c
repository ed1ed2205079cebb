/* Recognises a dense detector by its structure. A walk back from the output crosses only operators
 * that move or decode, and stops at the last convolutions. Those must then make up one of the forms
 * in wh_dense_form, on every level. */
#include "onnx/edits/detector.h"

#include "onnx/edits/tidy.h"
#include "onnx/export.h"
#include "onnx/translation/sizes.h"

#define MOVES \
    "Cast Concat Expand Flatten Gather Identity Reshape ScatterND Slice Split Squeeze Transpose " \
    "Unsqueeze"
#define ARITHMETIC "Add Clip Div Exp MatMul Mul ReduceSum Softmax Sub Conv"

enum { MAX_LAYERS = 3 * WH_MAX_LEVELS };

/* What lies between the last layers and the output. */
typedef struct tail {
    int layers[MAX_LAYERS]; /* nodes, in the document's order */
    int count;
    bool is_strange; /* it has other operators, or too many layers */
    bool computes;
    bool has_exp;
    int64_t bins; /* the length of its softmax, or 0 */
} tail;

static const wh_onnx_node *node_at(const wh_onnx *document, int index)
{
    return &document->main.nodes.items[index];
}

/* NULL for an input or a constant. */
static const wh_onnx_node *producer_of(const wh_onnx *document, int value)
{
    int producer = value == WH_ABSENT ? WH_ABSENT : document->values.items[value].producer;
    return producer < 0 ? NULL : node_at(document, producer);
}

static bool is_weight(const wh_onnx *document, int value)
{
    return value != WH_ABSENT && document->values.items[value].role == WH_ROLE_PARAMETER;
}

/* YOLOv8 takes a distribution's mean with a convolution too, but that one has no bias. */
static bool is_layer(const wh_onnx *document, const wh_onnx_node *node)
{
    return wh_onnx_is(node, "Conv") && is_weight(document, node->in[1]) &&
           is_weight(document, wh_onnx_input(node, 2)) &&
           document->values.items[node->in[1]].blob->shape.rank == 4;
}

static const wh_shape *result_shape(const wh_translation *sample, int node)
{
    return &sample->terms[node_at(sample->document, node)->out[0]]->shape;
}

static bool is_reached(const wh_onnx_node *node, const bool *reached)
{
    bool any = false;
    for (int i = 0; i < node->out_count; i++)
        any |= node->out[i] != WH_ABSENT && reached[node->out[i]];
    return any;
}

static void note_operator(tail *found, const wh_translation *sample, int index)
{
    const wh_onnx_node *node = node_at(sample->document, index);
    const wh_shape *shape = result_shape(sample, index);
    found->is_strange |= !wh_onnx_is(node, MOVES " " ARITHMETIC " Sigmoid");
    found->computes |= wh_onnx_is(node, ARITHMETIC);
    found->has_exp |= wh_onnx_is(node, "Exp");
    if (wh_onnx_is(node, "Softmax") && shape->rank > 0) {
        int64_t axis = wh_onnx_int(node, "axis", sample->document->opset < 13 ? 1 : -1);
        found->bins = shape->dim[(axis + shape->rank) % shape->rank];
    }
}

/* Marks the values of the tail in `reached`. Numbers that follow from shapes end the walk. */
static tail walk_back(const wh_translation *sample, bool *reached)
{
    const wh_onnx *document = sample->document;
    tail found = {0};
    reached[document->main.outputs.items[0]] = true;
    for (int i = (int)document->main.nodes.count; i-- > 0 && !found.is_strange;) {
        const wh_onnx_node *node = node_at(document, i);
        if (!is_reached(node, reached))
            continue;
        if (is_layer(document, node) && found.count < MAX_LAYERS) {
            memmove(found.layers + 1, found.layers, (size_t)found.count++ * sizeof(int));
            found.layers[0] = i;
            continue;
        }
        found.is_strange |= is_layer(document, node) || node->out[0] == WH_ABSENT;
        if (!found.is_strange)
            note_operator(&found, sample, i);
        for (int j = 0; j < node->in_count; j++)
            if (node->in[j] != WH_ABSENT && !sample->terms[node->in[j]]->numbers)
                reached[node->in[j]] = true;
    }
    return found;
}

static bool have_one_size(const wh_shape *a, const wh_shape *b)
{
    return a->dim[2] == b->dim[2] && a->dim[3] == b->dim[3];
}

static int layer_under_sigmoid(const wh_onnx *document, int value)
{
    const wh_onnx_node *node = producer_of(document, value);
    return node && wh_onnx_is(node, "Sigmoid") ? document->values.items[node->in[0]].producer
                                               : WH_ABSENT;
}

static bool is_listed(const tail *found, int node)
{
    for (int i = 0; i < found->count; i++)
        if (found->layers[i] == node)
            return true;
    return false;
}

/* Each level joins its boxes, the sigmoid of its objectness and that of its classes. */
static int find_yolox_levels(wh_onnx_level *levels, const wh_translation *sample, const tail *found)
{
    const wh_onnx *document = sample->document;
    int count = 0;
    for (size_t i = 0; i < document->main.nodes.count && count < WH_MAX_LEVELS; i++) {
        const wh_onnx_node *node = node_at(document, (int)i);
        if (!wh_onnx_is(node, "Concat") || node->in_count != 3 || wh_onnx_int(node, "axis", 0) != 1)
            continue;
        wh_onnx_level level = {document->values.items[node->in[0]].producer,
                               layer_under_sigmoid(document, node->in[1]),
                               layer_under_sigmoid(document, node->in[2])};
        if (is_listed(found, level.boxes) && is_listed(found, level.objectness) &&
            is_listed(found, level.classes) && result_shape(sample, level.boxes)->dim[1] == 4 &&
            result_shape(sample, level.objectness)->dim[1] == 1)
            levels[count++] = level;
    }
    return 3 * count == found->count && found->computes == found->has_exp ? count : 0;
}

/* Each level has two layers of its size. Where both have a box's channels, the first is the box's.
 */
static int find_yolov8_levels(wh_onnx_level *levels, const wh_translation *sample,
                              const tail *found)
{
    int count = 0;
    for (int i = 0; i < found->count; i++) {
        const wh_shape *shape = result_shape(sample, found->layers[i]);
        int at = 0;
        while (at < count &&
               !have_one_size(shape,
                              result_shape(sample, WH_MAX(levels[at].boxes, levels[at].classes))))
            at++;
        if (at == WH_MAX_LEVELS)
            return 0;
        if (at == count)
            levels[count++] = (wh_onnx_level){WH_ABSENT, WH_ABSENT, WH_ABSENT};
        bool is_box = levels[at].boxes == WH_ABSENT && shape->dim[1] == 4 * found->bins;
        if (!is_box && levels[at].classes != WH_ABSENT)
            return 0;
        *(is_box ? &levels[at].boxes : &levels[at].classes) = found->layers[i];
    }
    return 2 * count == found->count ? count : 0;
}

/* Whether all levels have the same classes, each with weights of its own, and the output holds
 * their positions and no more. */
static bool suits_output(const wh_onnx_detector *detector, const wh_translation *sample)
{
    const wh_onnx *document = sample->document;
    int64_t positions = 0;
    for (int i = 0; i < detector->count; i++) {
        const wh_shape *shape = result_shape(sample, detector->levels[i].classes);
        if (shape->dim[1] != detector->classes ||
            wh_onnx_int(node_at(document, detector->levels[i].classes), "group", 1) != 1)
            return false;
        positions += shape->dim[2] * shape->dim[3];
    }
    const wh_shape *output = &sample->terms[document->main.outputs.items[0]]->shape;
    int64_t samples = result_shape(sample, detector->levels[0].classes)->dim[0];
    return wh_shape_equal(output, detector->form == WH_YOLOV8
                                      ? &WH_SHAPE(samples, 4 + detector->classes, positions)
                                      : &WH_SHAPE(samples, positions, 5 + detector->classes));
}

wh_onnx_detector wh_onnx_find_detector(const wh_translation *sample)
{
    const wh_onnx *document = sample->document;
    wh_onnx_detector detector = {0};
    if (document->inputs.count != 1 || document->main.outputs.count != 1 ||
        wh_onnx_input_at(document, 0)->shape.rank != 4)
        return detector;
    bool *reached = wh_graph_allocate(sample->graph, document->values.count, sizeof *reached);
    tail found = reached ? walk_back(sample, reached) : (tail){0};
    if (found.is_strange || found.count == 0)
        return detector;
    detector.form = found.bins ? WH_YOLOV8 : found.has_exp ? WH_YOLOX_DECODED : WH_YOLOX;
    detector.count =
        (found.bins ? find_yolov8_levels : find_yolox_levels)(detector.levels, sample, &found);
    if (detector.count > 0)
        detector.classes = result_shape(sample, detector.levels[0].classes)->dim[1];
    return detector.count > 0 && suits_output(&detector, sample) ? detector : (wh_onnx_detector){0};
}

bool wh_onnx_detector_scales(const wh_translation *sample)
{
    const wh_onnx *document = sample->document;
    wh_shape doubled = sample->graph->inputs.items[0]->shape;
    int first = wh_onnx_is_channels_last(document) ? 1 : 2;
    doubled.dim[first] *= 2;
    doubled.dim[first + 1] *= 2;
    wh_translation larger;
    whet_status status = wh_onnx_translate(&larger, document, &doubled);
    int layer = document->detector.levels[0].classes;
    bool scales = status == WHET_OK && suits_output(&document->detector, &larger);
    for (int axis = 2; scales && axis < 4; axis++)
        scales = result_shape(&larger, layer)->dim[axis] >=
                 2 * result_shape(sample, layer)->dim[axis] - 1;
    wh_translation_release(&larger);
    if (status == WHET_OUT_OF_MEMORY)
        wh_graph_record(sample->graph, status);
    return scales;
}

bool wh_onnx_is_in_detector(const wh_onnx *document, const char *name)
{
    for (int i = 0; i < document->detector.count; i++) {
        const wh_onnx_level *level = &document->detector.levels[i];
        int layers[] = {level->boxes, level->objectness, level->classes};
        for (size_t j = 0; j < WH_COUNT(layers); j++)
            for (int place = 1; layers[j] != WH_ABSENT && place < 3; place++)
                if (strcmp(document->values.items[node_at(document, layers[j])->in[place]].name,
                           name) == 0)
                    return true;
    }
    return false;
}

bool wh_onnx_fix_decoding(wh_onnx *document)
{
    bool *feeds_layers = wh_onnx_allocate(document, document->values.count, sizeof(bool));
    if (!feeds_layers)
        return false;
    for (int i = 0; i < document->detector.count; i++) {
        const wh_onnx_level *level = &document->detector.levels[i];
        feeds_layers[node_at(document, level->boxes)->out[0]] = true;
        feeds_layers[node_at(document, level->classes)->out[0]] = true;
        if (level->objectness != WH_ABSENT)
            feeds_layers[node_at(document, level->objectness)->out[0]] = true;
    }
    for (int i = (int)document->main.nodes.count; i-- > 0;) {
        const wh_onnx_node *node = node_at(document, i);
        for (int j = 0; j < node->read_count && is_reached(node, feeds_layers); j++)
            if (node->in[j] != WH_ABSENT)
                feeds_layers[node->in[j]] = true;
    }
    bool any = false;
    for (size_t i = 0; i < document->values.count; i++) {
        any |= !feeds_layers[i] && document->values.items[i].role;
        if (!feeds_layers[i])
            document->values.items[i].role = WH_ROLE_NONE;
    }
    return any;
}

static whet_value *result_of(const wh_translation *translation, int node)
{
    return node == WH_ABSENT
               ? NULL
               : translation->terms[node_at(translation->document, node)->out[0]]->value;
}

wh_dense_layers wh_onnx_dense_layers(wh_translation *translation)
{
    const wh_onnx_detector *detector = &translation->document->detector;
    wh_dense_layers layers = {detector->form, translation->graph->inputs.items[0],
                              .count = detector->count};
    if (wh_onnx_is_channels_last(translation->document))
        layers.image = whet_op_transpose(translation->graph, layers.image, 4, (int[]){0, 3, 1, 2});
    for (int i = 0; i < detector->count; i++)
        layers.levels[i] = (wh_dense_level){result_of(translation, detector->levels[i].boxes),
                                            result_of(translation, detector->levels[i].objectness),
                                            result_of(translation, detector->levels[i].classes)};
    return layers;
}

/* ---- Edits ---- */

int wh_onnx_image(wh_onnx *document)
{
    int image = document->inputs.items[0];
    if (!wh_onnx_is_channels_last(document))
        return image;
    image = WH_ONNX_NODE(document, "Transpose", image);
    wh_onnx_put_ints(document, "perm", 4, (int64_t[]){0, 3, 1, 2});
    return image;
}

/* Makes a layer's result the next input of `graph`, and lists its value in the document. */
static whet_value *take_result(whet_graph *graph, int *inputs, const wh_onnx *document, int layer)
{
    if (layer == WH_ABSENT)
        return NULL;
    const wh_onnx_node *node = node_at(document, layer);
    int64_t channels = document->values.items[node->in[1]].blob->shape.dim[0];
    inputs[graph->inputs.count] = node->out[0];
    return whet_graph_input(graph, WH_NAME("layer %d", layer), WHET_F32, 4,
                            (int64_t[]){WHET_UNKNOWN, channels, WHET_UNKNOWN, WHET_UNKNOWN});
}

/* Exporters build the number of classes and the size into the tail in many ways, so it is written
 * afresh. */
static whet_status rewrite_tail(wh_onnx *document, whet_graph *graph)
{
    const wh_onnx_detector *detector = &document->detector;
    int inputs[1 + MAX_LAYERS] = {wh_onnx_image(document)};
    wh_dense_layers layers = {detector->form, wh_image_input(graph, 3), .count = detector->count};
    for (int i = 0; i < detector->count; i++) {
        const wh_onnx_level *level = &detector->levels[i];
        layers.levels[i].boxes = take_result(graph, inputs, document, level->boxes);
        layers.levels[i].objectness = take_result(graph, inputs, document, level->objectness);
        layers.levels[i].classes = take_result(graph, inputs, document, level->classes);
    }
    whet_graph_output(graph, "output", wh_exported_detections(graph, &layers));
    WH_TRY(whet_graph_status(graph));
    return wh_onnx_replace_end(document, graph, NULL, inputs);
}

whet_status wh_onnx_resize_detector(wh_onnx *document, const wh_onnx_resizing *how)
{
    const wh_onnx_detector *detector = &document->detector;
    for (int i = 0; i < detector->count && document->status == WHET_OK; i++) {
        for (int place = 1; place < 3; place++) {
            int layer = detector->levels[i].classes;
            const wh_onnx_value *old = &document->values.items[node_at(document, layer)->in[place]];
            wh_onnx_replace_operand(document, layer, place,
                                    how->new_contents(how->user, old, 0, place == 2));
        }
    }
    WH_TRY(document->status);
    whet_graph *graph;
    WH_TRY(whet_graph_create(&graph));
    whet_status status = rewrite_tail(document, graph);
    whet_graph_free(graph);
    return status;
}
