/* The feature maps that each kind of model offers, and heads that stand on them. */
#include "heads.h"
#include "model/kinds/built_in.h"
#include "support.h"

#include <fnmatch.h>

#define TINY_VIT "vit_tiny_patch16_224:depth=10%,width=30%"

/* Not square, so that swapped axes show. Every stride of a built-in network divides both. */
enum { HEIGHT = 448, WIDTH = 224 };

/* Maps are written as "name stride channels", with a stride of "4x2" where the axes differ. A name
 * may have wildcards. */
typedef struct expectation {
    const char *model;
    const char *maps;
} expectation;

static void set_size(whet_model *model, int height, int width)
{
    whet_preprocessing preprocessing = model->preprocessing;
    preprocessing.height = height;
    preprocessing.width = width;
    OK(whet_model_set_preprocessing(model, &preprocessing));
}

/* A side is the image's over the stride, rounded up. Without padding it may be `slack` less. */
static void expect_shape(whet_graph *graph, const wh_feature_map *map, const whet_model *model,
                         int slack)
{
    const int image[] = {model->preprocessing.height, model->preprocessing.width};
    const whet_value *value = wh_read_map(graph, map);
    OK(whet_graph_status(graph));
    CHECK(value->shape.rank == 4 && value->shape.dim[0] == 1);
    assert_int_equal(value->shape.dim[1], map->channels);
    for (int axis = 0; axis < 2; axis++) {
        int side = (image[axis] + map->stride[axis] - 1) / map->stride[axis];
        assert_in_range(value->shape.dim[2 + axis], side - slack, side);
    }
}

static void expect_maps(const whet_model *model, const char *expected, int slack)
{
    whet_graph *graph;
    wh_backbone backbone;
    char found[WH_MAX_FEATURE_MAPS * 200] = "";
    OK(wh_model_backbone(&graph, &backbone, model, 1));
    for (int i = 0, used = 0; i < backbone.count; i++) {
        const wh_feature_map *map = &backbone.maps[i];
        wh_name stride = map->stride[0] == map->stride[1]
                             ? wh_make_name("%d", map->stride[0])
                             : wh_make_name("%dx%d", map->stride[0], map->stride[1]);
        used += snprintf(found + used, sizeof found - (size_t)used, "%s%s %s %d", i ? ", " : "",
                         map->name.text, stride.text, (int)map->channels);
        expect_shape(graph, map, model, slack);
    }
    if (fnmatch(expected, found, 0) != 0)
        FAIL("the maps are '%s', and should be '%s'", found, expected);
    whet_graph_free(graph);
}

/* These are timm's `feature_info`, except that MobileNetV2 and EfficientNet end after their last
 * 1x1 convolution, as their classifiers do. */
static void each_family_offers_its_published_maps(void **state)
{
    static const expectation rows[] = {
        {"resnet18", "act1 2 64, layer1 4 64, layer2 8 128, layer3 16 256, layer4 32 512"},
        {"resnet50d", "act1 2 64, layer1 4 256, layer2 8 512, layer3 16 1024, layer4 32 2048"},
        {"fcn_resnet50", "act1 2 64, layer1 4 256, layer2 8 512, layer3 8 1024, layer4 8 2048"},
        {"densenet121", "features.norm0 2 64, features.denseblock1 4 256, features.denseblock2 8 "
                        "512, features.denseblock3 16 1024, features.norm5 32 1024"},
        {"mobilenet_v2",
         "blocks.0 2 16, blocks.1 4 24, blocks.2 8 32, blocks.4 16 96, bn2 32 1280"},
        {"fcn_mobilenetv2_100",
         "blocks.0 2 16, blocks.1 4 24, blocks.2 8 32, blocks.4 8 96, bn2 8 1280"},
        {"mobilenetv3_large_100",
         "blocks.0 2 16, blocks.1 4 24, blocks.2 8 40, blocks.4 16 112, blocks.6 32 960"},
        {"mobilenet_v3_small",
         "bn1 2 16, blocks.0 4 16, blocks.1 8 24, blocks.3 16 48, blocks.5 32 576"},
        {"efficientnet_b0",
         "blocks.0 2 16, blocks.1 4 24, blocks.2 8 40, blocks.4 16 112, bn2 32 1280"},
        {"convnext_tiny", "stages.0 4 96, stages.1 8 192, stages.2 16 384, stages.3 32 768"},
        {"vit_base_patch32_224", "norm 32 768"},
        {"vit_small_patch14_dinov2", "norm 14 384"},
    };
    for (size_t i = 0; i < WH_COUNT(rows); i++) {
        wh_architecture architecture;
        whet_model *model;
        CHECK(wh_find_architecture(rows[i].model, &architecture));
        wh_variant variant = {3, 10, .naming = (wh_naming)__builtin_ctz(architecture.namings)};
        OK(wh_model_build(&model, &architecture, &variant));
        set_size(model, HEIGHT, WIDTH);
        expect_maps(model, rows[i].maps, 0);
        whet_model_free(model);
    }
}

static void an_imported_graph_offers_the_end_of_each_stage(void **state)
{
    static const expectation rows[] = {
        /* Unpadded windows, and a head that is itself a convolution. */
        {"squeezenet-fp16",
         "conv1_2 2 64, fire3/concat_1 4 128, fire5/concat_1 8 256, fire9/concat_2 16 512"},
        /* Its second pool has a stride of 3. */
        {"mnist-cntk", "ReLU32 1 8, ReLU114 2 16, Pooling160 6 16"},
        /* Channels last, dilated, and with a pyramid that is no part of the backbone. */
        {"deeplabv3-tf2onnx", "Relu6__10 2 48, Relu6__20 4 72, *_conv_16/project/* 8 160"},
        /* It strides down the image more than across, and squeezes and excites. */
        {"textdir-cls-paddle", "Relu_0 2 8, Relu_3 4x2 24, Div_1 8x2 32, Div_11 16x2 104, Div_17 "
                               "32x2 200, MaxPool_0 64x4 200"},
        /* A detector's branches leave each of the last four maps. */
        {"ultraface-slim-pytorch",
         "193 2 32, 205 4 32, 229 8 64, 275 16 128, 315 32 256, 349 64 256"},
        /* It starts with slices. Its last map is the first layer of its pyramid. */
        {"yolox-nano", "Mul_43 2 16, Mul_69 4 32, Mul_115 8 64, Mul_161 16 128, Mul_199 32 128"},
    };
    for (size_t i = 0; i < WH_COUNT(rows); i++) {
        whet_model *model;
        OK(whet_model_open(&model, data_path(WH_NAME("onnx/%s.onnx", rows[i].model)).text, NULL));
        expect_maps(model, rows[i].maps, 1);
        whet_model_free(model);
    }
}

static whet_model *exported(const char *name)
{
    whet_model *model;
    OK(whet_model_open(&model, name, NULL));
    OK(whet_model_export(model, scratch_path("exported.onnx").text));
    whet_model_free(model);
    OK(whet_model_open(&model, scratch_path("exported.onnx").text, NULL));
    return model;
}

static void an_exported_network_has_its_strides_found_again(void **state)
{
    static const expectation rows[] = {
        {"resnet50:width=25%,depths=1-2-1-2",
         "relu* 2 16, relu* 4 64, relu* 8 128, relu* 16 256, relu* 32 512"},
        {"convnext_tiny:width=25%,depths=1-1-1-1", "* 4 24, * 8 48, * 16 96, add* 32 192"},
        {TINY_VIT, "norm 16 64"},
    };
    for (size_t i = 0; i < WH_COUNT(rows); i++) {
        whet_model *model = exported(rows[i].model);
        set_size(model, HEIGHT, WIDTH);
        expect_maps(model, rows[i].maps, 0);
        whet_model_free(model);
    }
}

static void a_users_graph_offers_maps_if_it_convolves(void **state)
{
    whet_model *model = small_model(3);
    expect_maps(model, "relu_2 1 16, relu_7 2 16", 0);
    whet_model_free(model);

    whet_graph *graph;
    wh_backbone backbone;
    OK(whet_graph_create(&graph));
    whet_value *x = wh_global_pool(graph, wh_image_input(graph, 3), false);
    whet_graph_output(graph, "logits", wh_linear_layer(graph, "fc", x, 2));
    OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 0));
    whet_graph_free(graph);
    FAILS(wh_model_backbone(&graph, &backbone, model, 1), WHET_UNSUPPORTED, "no feature map");
    CHECK(!graph);
    whet_model_free(model);
}

static void every_head_stands_on_every_kind_of_model(void **state)
{
    whet_model *models[] = {NULL, exported(TINY_VIT), exported("mobilenet_v2:width=25%"),
                            small_model(3)};
    OK(whet_model_open(&models[0], TINY_VIT, NULL));
    for (size_t i = 0; i < WH_COUNT(models); i++) {
        whet_graph *graph;
        wh_backbone backbone;
        set_size(models[i], 64, 96);
        OK(wh_model_backbone(&graph, &backbone, models[i], 1));
        const wh_feature_map *map = wh_map_from_end(&backbone, 0);
        whet_value *image = graph->inputs.items[0];
        whet_value *fcn = wh_fcn_head(graph, "fcn", map, image, 5);
        whet_value *deeplab = wh_deeplab_head(graph, "deeplab", map, image, 5);
        backbone.classifier.logits = "new";
        whet_value *logits = wh_classifier_head(graph, &backbone, 5);
        OK(whet_graph_status(graph));
        CHECK(wh_shape_equal(&fcn->shape, &WH_SHAPE(1, 5, 64, 96)));
        CHECK(wh_shape_equal(&deeplab->shape, &fcn->shape));
        CHECK(wh_shape_equal(&logits->shape, &WH_SHAPE(1, 5)));
        whet_graph_free(graph);
        whet_model_free(models[i]);
    }
}

static void tokens_are_laid_out_as_their_patches(void **state)
{
    enum { ROWS = 2, COLUMNS = 3, CHANNELS = 2, PATCHES = ROWS * COLUMNS };
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    whet_graph *graph;
    whet_model *model;
    wh_shape shape = WH_SHAPE(1, 1 + PATCHES, CHANNELS);
    float tokens[(1 + PATCHES) * CHANNELS];
    float grid[CHANNELS * PATCHES] = {0};
    whet_tensor input = wh_tensor_over(tokens, WHET_F32, &shape);
    whet_tensor patches = wh_tensor_over(grid, WHET_F32, &WH_SHAPE(1, CHANNELS, ROWS, COLUMNS));
    for (size_t i = 0; i < WH_COUNT(tokens); i++)
        tokens[i] = (float)i;
    OK(whet_graph_create(&graph));
    wh_feature_map map = {.channels = CHANNELS, .extra_tokens = 1};
    map.value = whet_graph_input(graph, "tokens", WHET_F32, shape.rank, shape.dim);
    map.patches = whet_graph_constant(graph, &patches);
    whet_graph_output(graph, "logits",
                      whet_op_reshape(graph, wh_read_map(graph, &map), 2, (int64_t[]){1, -1}));
    OK(whet_model_create(&model, graph, WHET_TASK_CLASSIFY, 0));
    predict_logits(grid, model, device, &input);
    for (int i = 0; i < CHANNELS * PATCHES; i++)
        CHECK(grid[i] == tokens[(1 + i % PATCHES) * CHANNELS + i / PATCHES]);
    whet_model_free(model);
    whet_graph_free(graph);
    whet_device_free(device);
}

/* ---- Segmenters on other families than ResNets ---- */

enum { SIDE = 64, CLASSES = 3 };

static void expect_same_backbone(const whet_model *segmenter, const whet_model *classifier)
{
    const wh_value_list *weights = &segmenter->graph->weights;
    for (size_t i = 0; !wh_is_in_head(segmenter, weights->items[i]); i++) {
        const whet_value *old = classifier->graph->weights.items[i];
        assert_string_equal(weights->items[i]->name, WH_NAME("backbone.%s", old->name));
        CHECK(wh_model_blob(segmenter, weights->items[i]) == wh_model_blob(classifier, old));
    }
}

static void expect_same_after_saving(whet_model *model, whet_device *device)
{
    static float logits[2][CLASSES * SIDE * SIDE];
    float *pixels = random_floats(3 * SIDE * SIDE, 1);
    whet_tensor input = wh_tensor_over(pixels, WHET_F32, &WH_SHAPE(1, 3, SIDE, SIDE));
    whet_model *opened;
    OK(whet_model_save(model, scratch_path("segmenter").text));
    OK(whet_model_open(&opened, scratch_path("segmenter").text, NULL));
    assert_string_equal(opened->architecture->name, model->architecture->name);
    predict_logits(logits[0], model, device, &input);
    predict_logits(logits[1], opened, device, &input);
    assert_memory_equal(logits[0], logits[1], sizeof logits[0]);
    whet_model_free(opened);
    free(pixels);
}

static void a_segmenter_on_each_family_is_tuned_saved_and_reopened(void **state)
{
    static const char *const names[] = {
        "densenet121:growth=4,depths=1-1-1-1", "mobilenet_v2:width=25%,depth=25%",
        "mobilenetv3_small_100:width=25%,depth=25%", "convnext_tiny:width=10%,depths=1-1-1-1"};
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    whet_dataset *data;
    whet_finetune_options options;
    whet_finetune_options_init(&options, sizeof options);
    options.epochs = 1;
    options.batch_size = 4;
    OK(whet_dataset_synthetic(&data, WHET_TASK_SEGMENT, 4, CLASSES, 0));
    for (size_t i = 0; i < WH_COUNT(names); i++) {
        whet_model *classifier;
        whet_model *segmenter;
        whet_model *tuned;
        OK(whet_model_open(&classifier, names[i], NULL));
        set_size(classifier, SIDE, SIDE);
        OK(wh_attach_decoder(&segmenter, classifier, i % 2 ? WH_FCN : WH_DEEPLAB_V3, 1));
        expect_same_backbone(segmenter, classifier);
        OK(whet_finetune(&tuned, segmenter, data, device, &options));
        expect_same_after_saving(tuned, device);
        whet_model_free(tuned);
        whet_model_free(segmenter);
        whet_model_free(classifier);
    }
    whet_dataset_free(data);
    whet_device_free(device);
}

TEST_MAIN(cmocka_unit_test(each_family_offers_its_published_maps),
          cmocka_unit_test(an_imported_graph_offers_the_end_of_each_stage),
          cmocka_unit_test(an_exported_network_has_its_strides_found_again),
          cmocka_unit_test(a_users_graph_offers_maps_if_it_convolves),
          cmocka_unit_test(every_head_stands_on_every_kind_of_model),
          cmocka_unit_test(tokens_are_laid_out_as_their_patches),
          cmocka_unit_test(a_segmenter_on_each_family_is_tuned_saved_and_reopened))
