/* Fills in the sizes that a document's inputs leave open. */
#include "onnx/translation/sizes.h"

#include <stdio.h>

static bool is_channel_count(int64_t size)
{
    return size == 1 || size == 3;
}

bool wh_onnx_is_channels_last(const wh_onnx *document)
{
    if (document->inputs.count == 0)
        return false;
    const wh_shape *shape = &document->values.items[document->inputs.items[0]].shape;
    return shape->rank == 4 && is_channel_count(shape->dim[3]) && !is_channel_count(shape->dim[1]);
}

wh_shape wh_onnx_input_shape(const wh_onnx *document, size_t input, const wh_shape *images)
{
    wh_shape shape = document->values.items[document->inputs.items[input]].shape;
    const int64_t *size = images->dim;
    wh_shape ordered =
        wh_onnx_is_channels_last(document) ? WH_SHAPE(size[0], size[2], size[3], size[1]) : *images;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] < 0 || (input == 0 && document->size_is_free && axis > 0 &&
                                    axis != (wh_onnx_is_channels_last(document) ? 3 : 1)))
            shape.dim[axis] = shape.rank == 4 || axis == 0 ? ordered.dim[axis] : size[2];
    return shape;
}

whet_status wh_onnx_translate_sample(wh_translation *translation, const wh_onnx *document,
                                     wh_shape *images)
{
    /* Channels and side. Some networks take only multiples of 32 or 64, and some only one size. */
    static const int64_t usual[][2] = {{3, 224}, {3, 256}, {1, 224}, {3, 384}, {3, 512}, {3, 518},
                                       {3, 640}, {3, 299}, {3, 32},  {1, 28},  {1, 32},  {1, 1}};
    char first_error[WH_MESSAGE_SIZE];
    whet_status first = WHET_OK;
    for (size_t attempt = 0; attempt <= WH_COUNT(usual); attempt++) {
        const int64_t *other = usual[attempt ? attempt - 1 : 0];
        wh_shape tried = attempt ? WH_SHAPE(1, other[0], other[1], other[1]) : *images;
        wh_shape shapes[WH_ONNX_MAX_INPUTS] = {0};
        bool is_new = attempt == 0;
        for (size_t i = 0; i < document->inputs.count; i++) {
            wh_shape before = wh_onnx_input_shape(document, i, images);
            shapes[i] = wh_onnx_input_shape(document, i, &tried);
            is_new |= !wh_shape_equal(&shapes[i], &before);
        }
        if (!is_new)
            continue;
        whet_status status = wh_onnx_translate(translation, document, shapes);
        if (status == WHET_OK) {
            *images = tried;
            return WHET_OK;
        }
        wh_translation_release(translation);
        if (attempt == 0) {
            first = status;
            snprintf(first_error, sizeof first_error, "%s", whet_last_error());
        }
        if (status == WHET_UNSUPPORTED || status == WHET_OUT_OF_MEMORY)
            break;
    }
    return WH_FAIL(first == WHET_INVALID_ARGUMENT ? WHET_BAD_FILE : first, "%s", first_error);
}
