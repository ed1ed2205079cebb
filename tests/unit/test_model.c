/* Opening, adapting and saving models. */
#include "model/model.h"
#include "support.h"

static whet_model *adapted(const whet_model *model, const char *const *names, size_t count,
                           whet_head head)
{
    whet_model *result;
    OK(whet_model_adapt(&result, model, names, count, head, 3));
    return result;
}

static whet_model *resnet_for_two_classes(void)
{
    whet_model *model;
    OK(whet_model_open(&model, "resnet18", NULL));
    whet_model *result = adapted(model, (const char *[]){"a \"cat\"\n", "犬"}, 2, WHET_HEAD_AUTO);
    whet_model_free(model);
    return result;
}

static void a_saved_model_opens_whole(void **state)
{
    whet_model *model = resnet_for_two_classes();
    whet_model *opened;
    whet_preprocessing set = {.struct_size = sizeof set,
                              .width = 96,
                              .height = 64,
                              .fit = WHET_FIT_LETTERBOX,
                              .filter = WHET_FILTER_BICUBIC,
                              .crop_fraction = 1,
                              .channels = WHET_PIXEL_BGR,
                              .mean = {104, 117, 124},
                              .std = {1, 2, 3}};
    OK(whet_model_set_preprocessing(model, &set));
    OK(whet_model_save(model, scratch_path("new/folder").text));
    OK(whet_model_open(&opened, scratch_path("new/folder").text, NULL));
    char *descriptions[2];
    OK(whet_model_describe(&descriptions[0], model));
    OK(whet_model_describe(&descriptions[1], opened));
    assert_string_equal(descriptions[0], descriptions[1]);
    assert_string_equal(whet_model_class_name(opened, 0), "a \"cat\"\n");
    for (size_t i = 0; i < model->tensors.count; i++) {
        const wh_blob *blob = model->tensors.items[i].blob;
        assert_string_equal(opened->tensors.items[i].name, model->tensors.items[i].name);
        CHECK(memcmp(opened->tensors.items[i].blob->data, blob->data,
                     wh_bytes(WHET_F32, &blob->shape)) == 0);
    }
    whet_text_free(descriptions[0]);
    whet_text_free(descriptions[1]);
    whet_model_free(opened);
    whet_model_free(model);
}

/* Saves the model with one tensor under another's name, and expects that not to open. */
static void expect_refusal(whet_model *model, const char *name, const char *other, const char *text)
{
    wh_named_blob *tensor = wh_blob_list_find(&model->tensors, name);
    wh_named_blob *second = wh_blob_list_find(&model->tensors, other);
    char *own = tensor->name;
    whet_model *opened;
    tensor->name = (char *)other;
    char *seconds = second ? second->name : NULL;
    if (second)
        second->name = own;
    OK(whet_model_save(model, scratch_path("renamed").text));
    tensor->name = own;
    if (second)
        second->name = seconds;
    FAILS(whet_model_open(&opened, scratch_path("renamed").text, NULL), WHET_BAD_FILE, text);
}

static void a_missing_misshapen_or_extra_tensor_is_named(void **state)
{
    whet_model *model = resnet_for_two_classes();
    whet_model *opened;
    expect_refusal(model, "layer2.1.bn1.bias", "other", "'layer2.1.bn1.bias' is missing");
    expect_refusal(model, "bn1.bias", "layer4.0.bn1.bias",
                   "'bn1.bias' has shape [512], and must have [64]");
    OK(wh_blob_list_add(&model->tensors, "layer1.0.se.fc1.weight", model->tensors.items[1].blob));
    OK(whet_model_save(model, scratch_path("extra").text));
    FAILS(whet_model_open(&opened, scratch_path("extra").text, NULL), WHET_BAD_FILE,
          "'layer1.0.se.fc1.weight' has no place");
    whet_model_free(model);
}

static void configs_are_followed_or_refused(void **state)
{
    static const struct {
        const char *config;
        whet_status status;
        const char *text;
    } rows[] = {
        {"{\"architecture\": \"vgg99\"}", WHET_UNSUPPORTED, "no architecture 'vgg99'"},
        {"{\"global_pool\": \"max\"}", WHET_UNSUPPORTED, "'global_pool' is 'max'"},
        {"{\"num_classes\": 3}", WHET_BAD_FILE, "'fc.weight' has shape [2, 512]"},
        {"{\"pretrained_cfg\": {\"std\": [1, 0, 1]}}", WHET_BAD_FILE, "deviation 0"},
        {"{\"whet\": {\"format_version\": 99}}", WHET_UNSUPPORTED, "upgrade whet"},
        {"{\n\"a\": }", WHET_BAD_FILE, "line 2"},
    };
    whet_model *model = resnet_for_two_classes();
    char *bytes;
    size_t size;
    OK(whet_model_save(model, scratch_path("configs").text));
    OK(wh_file_read(scratch_path("configs/model.safetensors").text, 1 << 30, &bytes, &size));
    whet_model_free(model);
    for (size_t i = 0; i < WH_COUNT(rows); i++)
        FAILS(whet_model_open_memory(&model, bytes, size, rows[i].config, NULL), rows[i].status,
              rows[i].text);
    OK(whet_model_open_memory(
        &model, bytes, size,
        "\xef\xbb\xbf{\r\n\"pretrained_cfg\": {\"input_size\": [3, 64, 96], \"mean\": [0.2]}}",
        NULL));
    assert_string_equal(model->architecture->name, "resnet18");
    CHECK(model->class_count == 2 && model->preprocessing.width == 96 &&
          model->preprocessing.mean[2] == 51);
    whet_model_free(model);
    free(bytes);
}

static void extending_a_head_keeps_known_classes_by_name(void **state)
{
    whet_model *base = small_model(3);
    whet_model *first = adapted(base, (const char *[]){"nut", "screw"}, 2, WHET_HEAD_NEW);
    first->fine_tuned = true;
    whet_model *second = adapted(first, (const char *[]){"bolt", "screw"}, 2, WHET_HEAD_AUTO);
    float before[2 * 16];
    float after[3 * 16];
    assert_int_equal(whet_model_class_count(second), 3);
    assert_string_equal(whet_model_class_name(second, 1), "screw");
    assert_string_equal(whet_model_class_name(second, 2), "bolt");
    OK(whet_model_read(first, "fc.weight", before, WH_COUNT(before)));
    OK(whet_model_read(second, "fc.weight", after, WH_COUNT(after)));
    assert_memory_equal(before, after, sizeof before);
    whet_model_free(second);
    FAILS(whet_model_adapt(&second, first, (const char *[]){"a", "a"}, 2, WHET_HEAD_NEW, 0),
          WHET_INVALID_ARGUMENT, "two classes are named 'a'");
    FAILS(whet_model_read(first, "fc.weight", after, 3), WHET_INVALID_ARGUMENT, "must be 32");
    whet_model_free(first);
    whet_model_free(base);
}

static void a_users_graph_reopens_with_its_adapted_head(void **state)
{
    whet_device *device = open_or_skip("cpu", WHET_PRECISION_F32, WHET_LAYOUT_AUTO);
    whet_model *base = small_model(3);
    whet_model *model = adapted(base, (const char *[]){"x", "y"}, 2, WHET_HEAD_NEW);
    whet_model *opened;
    whet_model_options options;
    whet_model_options_init(&options, sizeof options);
    options.graph = base->graph;
    OK(whet_model_save(model, scratch_path("own").text));
    OK(whet_model_open(&opened, scratch_path("own").text, &options));
    small_batch data;
    float logits[2][4];
    fill_small_batch(&data, 0, 2);
    predict_logits(logits[0], model, device, &data.input);
    predict_logits(logits[1], opened, device, &data.input);
    assert_memory_equal(logits[0], logits[1], sizeof logits[0]);
    whet_model_free(opened);
    whet_model_free(model);
    whet_model_free(base);
    whet_device_free(device);
}

static void a_place_that_cannot_be_written_is_an_error(void **state)
{
    whet_model *model = small_model(3);
    write_file(scratch_path("file").text, "x", 1);
    FAILS(whet_model_save(model, scratch_path("file").text), WHET_IO_ERROR, "file");
    whet_model_free(model);
    FAILS(whet_model_open(&model, "resnet19", NULL), WHET_IO_ERROR, "resnet18, resnet34");
}

static void a_setting_or_head_that_does_not_fit_is_refused(void **state)
{
    static const char *const names[] = {"resnet18:",
                                        "resnet18:growth=12",
                                        "resnet18:depth=50%",
                                        "resnet18:width=50",
                                        "resnet18:width=0%",
                                        "resnet18:depths=1-1-1",
                                        "resnet18:depths=1-1-1-1-1",
                                        "densenet121:width=50%",
                                        "densenet121:growth=1000",
                                        "mobilenet_v2:depths=1-1-1-1",
                                        "fcn_",
                                        "fcn_vit_tiny_patch16_224",
                                        "fcn_fcn_resnet18"};
    whet_model *model;
    for (size_t i = 0; i < WH_COUNT(names); i++)
        FAILS(whet_model_open(&model, names[i], NULL), WHET_IO_ERROR, names[i]);

    whet_model_options options;
    whet_model_options_init(&options, sizeof options);
    options.architecture = "fcn";
    FAILS(whet_model_open(&model, "vit_tiny_patch16_224:depth=1%", &options), WHET_UNSUPPORTED,
          "built-in CNN");
    options.architecture = "fcn_resnet34";
    FAILS(whet_model_open(&model, "resnet18:width=25%", &options), WHET_INVALID_ARGUMENT,
          "not fcn_resnet34");
}

TEST_MAIN(cmocka_unit_test(a_setting_or_head_that_does_not_fit_is_refused),
          cmocka_unit_test(a_saved_model_opens_whole),
          cmocka_unit_test(a_missing_misshapen_or_extra_tensor_is_named),
          cmocka_unit_test(configs_are_followed_or_refused),
          cmocka_unit_test(extending_a_head_keeps_known_classes_by_name),
          cmocka_unit_test(a_users_graph_reopens_with_its_adapted_head),
          cmocka_unit_test(a_place_that_cannot_be_written_is_an_error))
