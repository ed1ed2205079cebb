/* Finds the layer that gives a document's classes, and edits it for other classes or another task.
 */
#include "onnx/edits/head.h"

#include "onnx/edits/tidy.h"

/* SQUASHES turn logits into scores or labels. They, VIEWS and OTHERS may stand between the head and
 * the output, since none depends on how many classes there are. The head is one of LAYERS. */
#define SQUASHES "Softmax LogSoftmax Sigmoid ArgMax"
#define VIEWS \
    "Identity Cast Dropout Reshape Flatten Squeeze Unsqueeze Transpose QuantizeLinear " \
    "DequantizeLinear"
#define OTHERS "Relu GlobalAveragePool GlobalMaxPool AveragePool MaxPool ReduceMean Resize Upsample"
#define LAYERS "Conv ConvTranspose Gemm MatMul"

static const wh_onnx_value *value_at(const wh_onnx *document, int index)
{
    return &document->values.items[index];
}

/* An input or a constant gets a node that matches no operator, so callers need not check. */
static const wh_onnx_node *producer_of(const wh_onnx *document, int value)
{
    static const int nothing[] = {WH_ABSENT, WH_ABSENT};
    static const wh_onnx_node none = {.op = "", .in = nothing};
    int producer = value_at(document, value)->producer;
    return producer < 0 ? &none : &document->main.nodes.items[producer];
}

static bool is_weight(const wh_onnx *document, int value)
{
    return value != WH_ABSENT && value_at(document, value)->role == WH_ROLE_PARAMETER;
}

/* Which operand of an addition is a weight, or WH_ABSENT. */
static int bias_place(const wh_onnx *document, const wh_onnx_node *node)
{
    for (int i = 0; wh_onnx_is(node, "Add") && i < 2; i++)
        if (is_weight(document, node->in[i]))
            return i;
    return WH_ABSENT;
}

/* The value before this one on the way back to the head, or WH_ABSENT. */
static int step_back(const wh_onnx *document, int value)
{
    const wh_onnx_node *node = producer_of(document, value);
    int bias = bias_place(document, node);
    if (bias != WH_ABSENT)
        return wh_onnx_is(producer_of(document, node->in[!bias]), LAYERS) ? node->in[!bias]
                                                                          : WH_ABSENT;
    return wh_onnx_is(node, SQUASHES " " VIEWS " " OTHERS) ? node->in[0] : WH_ABSENT;
}

static bool transposes_weight(const wh_onnx *document, const wh_onnx_node *layer)
{
    return wh_onnx_is(layer, "MatMul") &&
           wh_onnx_is(producer_of(document, layer->in[1]), "Transpose");
}

static int class_axis(const wh_onnx *document, const wh_onnx_node *layer)
{
    return !wh_onnx_is(layer, "Conv") && !wh_onnx_int(layer, "transB", 0) &&
           !transposes_weight(document, layer);
}

/* Whether the value comes from a layer with weights of its own for each class. Fills in `head` as
 * it goes, so that is of no use after false. */
static bool take_layer(const wh_onnx *document, int value, wh_onnx_head *head)
{
    const wh_onnx_node *layer = producer_of(document, value);
    if (!wh_onnx_is(layer, LAYERS) || wh_onnx_int(layer, "group", 1) != 1)
        return false;
    head->weight = transposes_weight(document, layer) ? producer_of(document, layer->in[1])->in[0]
                                                      : layer->in[1];
    if (!is_weight(document, head->weight) ||
        (head->bias != WH_ABSENT && wh_onnx_input(layer, 2) != WH_ABSENT))
        return false;
    const wh_shape *shape = &value_at(document, head->weight)->blob->shape;
    head->bias = head->bias == WH_ABSENT ? wh_onnx_input(layer, 2) : head->bias;
    head->layer = value_at(document, value)->producer;
    head->features = layer->in[0];
    head->classes = shape->dim[class_axis(document, layer)];
    return shape->rank == (wh_onnx_is(layer, "Gemm MatMul") ? 2 : 4) &&
           (head->bias == WH_ABSENT ||
            (is_weight(document, head->bias) &&
             wh_shape_count(&value_at(document, head->bias)->blob->shape) == head->classes));
}

wh_onnx_head wh_onnx_find_head(const wh_translation *sample)
{
    const wh_onnx *document = sample->document;
    int value = document->main.outputs.items[0];
    wh_onnx_head head = {value,     WH_ABSENT, WH_ABSENT,   WH_ABSENT,
                         WH_ABSENT, WH_ABSENT, .classes = 0};
    bool transposed = false;
    for (int before; (before = step_back(document, value)) != WH_ABSENT; value = before) {
        const wh_onnx_node *node = producer_of(document, value);
        transposed ^= wh_onnx_is(node, "Transpose");
        head.is_rectified |= wh_onnx_is(node, "Relu");
        if (wh_onnx_is(node, "Add"))
            head.bias = node->in[bias_place(document, node)];
        if (wh_onnx_is(node, SQUASHES)) {
            head.logits = before;
            head.squash = value_at(document, value)->producer;
            transposed = false;
        }
    }
    const wh_shape *shape = &sample->terms[head.logits]->shape;
    bool has_layer = take_layer(document, value, &head);
    if (has_layer && shape->rank > 0 && wh_shape_count(shape) == shape->dim[0] * head.classes)
        return head;
    /* A single map may have lost its axis of classes. */
    head.per_pixel = has_layer && shape->rank == 3 && head.classes == 1 &&
                     wh_onnx_is(&document->main.nodes.items[head.layer], "Conv ConvTranspose");
    if (head.per_pixel)
        return head;
    if (has_layer && shape->rank == 4 &&
        (shape->dim[1] == head.classes || shape->dim[3] == head.classes)) {
        head.per_pixel = true;
        head.channels_last =
            shape->dim[1] == shape->dim[3] ? transposed : shape->dim[3] == head.classes;
        return head;
    }
    return (wh_onnx_head){head.logits,
                          head.squash,
                          WH_ABSENT,
                          WH_ABSENT,
                          WH_ABSENT,
                          WH_ABSENT,
                          .classes = shape->rank == 2 ? shape->dim[1] : 0};
}

int wh_onnx_class_axis(const wh_onnx *document)
{
    return class_axis(document, &document->main.nodes.items[document->head.layer]);
}

bool wh_onnx_adds_bias(const wh_onnx *document)
{
    return document->head.bias != WH_ABSENT &&
           wh_onnx_float(&document->main.nodes.items[document->head.layer], "beta", 1) == 1;
}

/* ---- Edits ---- */

static void keep_only(wh_onnx *document, int output)
{
    document->main.outputs.items[0] = output;
    document->main.outputs.count = 1;
}

/* A layer also goes by the name of its weight, with or without what follows the last dot. */
static bool is_named(const wh_onnx *document, const wh_onnx_node *node, const char *name)
{
    bool has_weight = wh_onnx_is(node, LAYERS) && wh_onnx_input(node, 1) != WH_ABSENT;
    const char *weight = has_weight ? value_at(document, node->in[1])->name : "";
    const char *dot = strrchr(weight, '.');
    return strcmp(node->name, name) == 0 ||
           strcmp(value_at(document, node->out[0])->name, name) == 0 || strcmp(weight, name) == 0 ||
           (dot && dot - weight == (ptrdiff_t)strlen(name) &&
            strncmp(weight, name, strlen(name)) == 0);
}

static bool adds_bias_to(const wh_onnx *document, const wh_onnx_node *node, int value)
{
    if (!wh_onnx_is(node, "Add") || node->in_count != 2 ||
        !wh_onnx_is(producer_of(document, value), LAYERS))
        return false;
    int other = node->in[node->in[0] == value];
    return node->in[node->in[0] != value] == value && other != WH_ABSENT &&
           value_at(document, other)->blob;
}

/* The nodes have not been checked yet, since those that are cut away need not be supported. */
whet_status wh_onnx_cut(wh_onnx *document, const char *name)
{
    int output = WH_ABSENT;
    for (size_t i = 0; *name && i < document->main.nodes.count; i++) {
        const wh_onnx_node *node = &document->main.nodes.items[i];
        if (node->out[0] != WH_ABSENT &&
            (output == WH_ABSENT ? is_named(document, node, name)
                                 : adds_bias_to(document, node, output)))
            output = node->out[0];
    }
    WH_REQUIRE(output != WH_ABSENT,
               "no node, value or layer is named '%s', so it cannot be the head; 'whet info' lists "
               "the nodes",
               name);
    keep_only(document, output);
    return wh_onnx_tidy(document);
}

static int add_zeros(wh_onnx *document, const char *name, wh_shape shape)
{
    wh_blob *blob = wh_blob_create(WHET_F32, &shape);
    if (blob)
        memset(blob->data, 0, wh_bytes(WHET_F32, &shape));
    int value = wh_onnx_add_constant(document, name, blob);
    if (value != WH_ABSENT)
        document->values.items[value].role = WH_ROLE_PARAMETER;
    return value;
}

static int pooled(wh_onnx *document, int x)
{
    x = WH_ONNX_NODE(document, "GlobalAveragePool", x);
    return WH_ONNX_NODE(document, "Flatten", x);
}

static int reordered(wh_onnx *document, int x, int rank, const int64_t *order)
{
    x = WH_ONNX_NODE(document, "Transpose", x);
    wh_onnx_put_ints(document, "perm", rank, order);
    return x;
}

/* Features are [N, C], [N, tokens, C] or [N, C, H, W]. The classes are placeholders. */
static whet_status append_head(wh_onnx *document, const wh_shape *features, bool per_pixel)
{
    enum { CLASSES = 2 };
    int x = document->head.logits;
    if (document->head.squash != WH_ABSENT || features->rank < (per_pixel ? 4 : 2) ||
        features->rank > 4)
        return WH_FAIL(
            WHET_UNSUPPORTED,
            "the first output does not come from a linear or convolution layer, and is not "
            "features that one could follow; name the head, or the node before it, with --head");
    int64_t inputs = features->dim[features->rank == 3 ? 2 : 1];
    int weight = add_zeros(document, "head.weight",
                           per_pixel ? WH_SHAPE(CLASSES, inputs, 1, 1) : WH_SHAPE(CLASSES, inputs));
    int bias = add_zeros(document, "head.bias", WH_SHAPE(CLASSES));
    if (features->rank == 3)
        x = reordered(document, x, 3, (int64_t[]){0, 2, 1});
    if (!per_pixel && features->rank > 2)
        x = pooled(document, x);
    keep_only(document, WH_ONNX_NODE(document, per_pixel ? "Conv" : "Gemm", x, weight, bias));
    if (!per_pixel)
        wh_onnx_put_int(document, "transB", 1);
    return document->status;
}

static bool is_single_map(const wh_onnx_head *head)
{
    return head->per_pixel && head->classes == 1;
}

static whet_status check_class_axis(const wh_onnx *document, const wh_translation *sample)
{
    const wh_onnx_head *head = &document->head;
    if (is_single_map(head) && sample->terms[head->logits]->shape.rank == 3)
        return WH_FAIL(WHET_UNSUPPORTED,
                       "the model's single map has no axis for more classes; end it at its last "
                       "layer: pass --head '%s' (in C, head)",
                       wh_onnx_label(document, &document->main.nodes.items[head->layer]));
    return WHET_OK;
}

whet_status wh_onnx_reform_head(wh_onnx *document, const wh_translation *sample,
                                wh_onnx_head_form form)
{
    const wh_onnx_head *head = &document->head;
    if (head->layer == WH_ABSENT)
        return append_head(document, &sample->terms[head->logits]->shape, form.per_pixel);
    if (form.per_pixel && !head->per_pixel)
        return WH_FAIL(WHET_UNSUPPORTED, "the model labels whole images; to label pixels, name the "
                                         "last node before its pooling with --head");
    if (!form.per_pixel && head->per_pixel) {
        WH_TRY(check_class_axis(document, sample));
        int x = head->channels_last ? reordered(document, head->logits, 4, (int64_t[]){0, 3, 1, 2})
                                    : head->logits;
        keep_only(document, pooled(document, x));
    } else if (head->squash != WH_ABSENT && form.unscored) {
        keep_only(document, head->logits);
    } else if (head->squash != WH_ABSENT && !is_single_map(head)) {
        const wh_onnx_node *squash = &document->main.nodes.items[head->squash];
        if (form.independent_classes ? wh_onnx_is(squash, "Softmax LogSoftmax")
                                     : wh_onnx_is(squash, "Sigmoid"))
            wh_onnx_rewrite(document, head->squash,
                            form.independent_classes ? "Sigmoid" : "Identity", 1, squash->in);
    }
    return document->status;
}

void wh_onnx_replace_operand(wh_onnx *document, int node, int place, wh_blob *blob)
{
    int value = document->main.nodes.items[node].in[place];
    int readers = 0;
    for (size_t i = 0; i < document->main.nodes.count; i++)
        for (int j = 0; j < document->main.nodes.items[i].read_count; j++)
            readers += document->main.nodes.items[i].in[j] == value;
    if (readers == 1) {
        wh_onnx_set_blob(document, value, blob);
        return;
    }
    value = wh_onnx_add_constant(document, value_at(document, value)->name, blob);
    wh_onnx_set_input(document, node, place, value);
    if (value != WH_ABSENT)
        document->values.items[value].role = WH_ROLE_PARAMETER;
}

/* Where a shape has the classes. */
static int axis_of_classes(const wh_onnx_head *head, const wh_shape *shape)
{
    int usual = shape->rank == 4 ? 1 : shape->rank - 1;
    /* A single map's size of 1 tells no axis from the others. */
    if (is_single_map(head) && shape->rank >= 3)
        usual = head->channels_last && shape->dim[shape->rank - 1] == 1 && wh_shape_count(shape) > 1
                    ? shape->rank - 1
                    : shape->rank - 3;
    int axis = shape->dim[usual] == head->classes ? usual : shape->rank - 1;
    while (axis > 0 && shape->dim[axis] != head->classes)
        axis--;
    return axis;
}

static void resize_bias(wh_onnx *document, int node, int place, const wh_onnx_resizing *how)
{
    const wh_onnx_value *bias = value_at(document, document->head.bias);
    if (bias->blob->shape.rank > 0)
        wh_onnx_replace_operand(
            document, node, place,
            how->new_contents(how->user, bias, axis_of_classes(&document->head, &bias->blob->shape),
                              true));
}

/* A node after the head may have the number of classes in a list of sizes. */
static void adjust_follower(wh_onnx *document, int index, const wh_shape *result,
                            const wh_onnx_resizing *how)
{
    const wh_onnx_node node = document->main.nodes.items[index];
    int sizes = wh_onnx_is(&node, "Reshape") ? 1
                : wh_onnx_is(&node, "Resize") && !wh_onnx_attribute_of(&node, "axes")
                    ? 3
                    : node.in_count;
    bool stays_single = is_single_map(&document->head) && how->classes == 1;
    if (wh_onnx_input(&node, sizes) != WH_ABSENT && result->rank > 0 && !stays_single) {
        int64_t keep[WHET_MAX_RANK];
        int64_t add[WHET_MAX_RANK];
        for (int axis = 0; axis < result->rank; axis++) {
            keep[axis] = axis != axis_of_classes(&document->head, result);
            add[axis] = keep[axis] ? 0 : how->classes;
        }
        wh_onnx_set_input(document, index, sizes,
                          wh_onnx_mix_sizes(document, node.in[sizes], result->rank, keep, add));
    }
    if (wh_onnx_is(&node, "Add"))
        resize_bias(document, index, bias_place(document, &node), how);
    /* A class whose logits all fell below zero would never learn again. */
    if (wh_onnx_is(&node, "Relu") && !how->keeps_classes)
        wh_onnx_rewrite(document, index, "Identity", 1, node.in);
    /* Several maps compete for each pixel, which a sigmoid of each would hide. */
    if (wh_onnx_is(&node, "Sigmoid") && is_single_map(&document->head) && !stays_single)
        wh_onnx_rewrite(document, index, "Identity", 1, node.in);
}

whet_status wh_onnx_resize_head(wh_onnx *document, const wh_translation *sample,
                                const wh_onnx_resizing *how)
{
    const wh_onnx_head *head = &document->head;
    int output = document->main.outputs.items[0];
    if (how->classes > 1)
        WH_TRY(check_class_axis(document, sample));
    keep_only(document, output);
    document->values.items[output].has_shape = false;
    for (int value = output, before; (before = step_back(document, value)) != WH_ABSENT;
         value = before)
        adjust_follower(document, value_at(document, value)->producer, &sample->terms[value]->shape,
                        how);

    const wh_onnx_node layer = document->main.nodes.items[head->layer];
    if (wh_onnx_input(&layer, 2) != WH_ABSENT)
        resize_bias(document, head->layer, 2, how);
    wh_blob *weight = how->new_contents(how->user, value_at(document, head->weight),
                                        class_axis(document, &layer), false);
    if (transposes_weight(document, &layer))
        wh_onnx_replace_operand(document, value_at(document, layer.in[1])->producer, 0, weight);
    else
        wh_onnx_replace_operand(document, head->layer, 1, weight);
    return document->status;
}
