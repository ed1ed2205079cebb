/* Opening, adapting and saving models. */
#include "model/model.h"
#include "support.h"

#include <unistd.h>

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

static void imagenets_folders_go_by_wordnet_id_index_or_name(void **state)
{
    /* From ILSVRC 2012's list of synsets. */
    static const struct {
        const char *name;
        size_t class;
    } rows[] = {{"n01440764", 0},    {"n02123045", 281},
                {"n15075141", 999},  {"0", 0},
                {"0281", 281},       {"999", 999},
                {"1000", 1000},      {"", 1000},
                {"n01440765", 1000}, {"Tiger_Shark", 3},
                {"tiger_", 1000},    {"CARDIGAN", 1000},
                {"n0144076", 1000},  {"-1", 1000},
                {"7a", 1000},        {"99999999999999999999999", 1000}};
    whet_model *model;
    OK(whet_model_open(&model, "resnet18:width=2%", NULL));
    assert_int_equal(wh_model_find_imagenet_class(model, "n01440764"), 1000);
    OK(wh_model_set_default_classes(model, 1000));
    assert_string_equal(whet_model_class_name(model, 281), "tabby");
    model->classes[0] = "tench, Tinca tinca";
    for (size_t i = 0; i < WH_COUNT(rows); i++)
        assert_int_equal(wh_model_find_imagenet_class(model, rows[i].name), rows[i].class);
    whet_model *other = adapted(model, (const char *[]){"tench", "goldfish"}, 2, WHET_HEAD_NEW);
    assert_int_equal(wh_model_find_imagenet_class(other, "0"), 2);
    whet_model_free(other);
    whet_model_free(model);
}

static bool came_from(const whet_model *model, const char *name)
{
    return wh_model_came_from(model, scratch_path("%s", name).text);
}

/* A model made from this one by each means still knows the file. */
static void expect_source(const char *source, const char *file, whet_task task)
{
    whet_model *models[4];
    OK(whet_model_open(&models[0], scratch_path("%s", source).text, NULL));
    OK(whet_model_add_lora(&models[1], models[0], 1, 0));
    OK(whet_model_retask(&models[2], models[1], task, 0));
    models[3] = adapted(models[2], (const char *[]){"a", "b"}, 2, WHET_HEAD_NEW);
    for (size_t i = 0; i < WH_COUNT(models); i++) {
        CHECK(came_from(models[i], file));
        CHECK(!came_from(models[i], "copy/model.safetensors") && !came_from(models[i], "absent"));
        whet_model_free(models[i]);
    }
}

static void a_model_knows_the_files_that_it_came_from(void **state)
{
    whet_model *model;
    OK(whet_model_open(&model, "convnext_tiny:width=4%,depths=1-1-1-1", NULL));
    OK(whet_model_save(model, scratch_path("source").text));
    OK(whet_model_save(model, scratch_path("copy").text));
    OK(whet_model_export(model, scratch_path("net.onnx").text));
    CHECK(!came_from(model, "source/model.safetensors"));
    path weights = scratch_path("source/model.safetensors");
    CHECK(symlink(weights.text, scratch_path("soft").text) == 0);
    CHECK(link(weights.text, scratch_path("hard").text) == 0);
    expect_source("source", "soft", WHET_TASK_SEGMENT);
    expect_source("source", "hard", WHET_TASK_MULTI_LABEL);
    expect_source("source", "source/config.json", WHET_TASK_CLASSIFY);
    expect_source("net.onnx", "copy/../net.onnx", WHET_TASK_MULTI_LABEL);

    json_t *index = json_pack("{s{}}", "weight_map");
    for (size_t i = 0; i < model->tensors.count; i++)
        json_object_set_new(json_object_get(index, "weight_map"), model->tensors.items[i].name,
                            json_string("shard"));
    CHECK(rename(weights.text, scratch_path("source/shard").text) == 0);
    CHECK(json_dump_file(index, scratch_path("source/model.safetensors.index.json").text, 0) == 0);
    expect_source("source", "source/shard", WHET_TASK_CLASSIFY);
    expect_source("source", "source/model.safetensors.index.json", WHET_TASK_CLASSIFY);
    json_decref(index);
    whet_model_free(model);
}

static void a_model_knows_its_external_data(void **state)
{
    /* y = Add(x, w) with x of [1], and w's one float in the file "data". */
    static const char onnx[] =
        "\10\10\72R\12\16\12\1x\12\1w\22\1y\42\3Add\22\1g\52\33\10\1\20\1B"
        "\1wj\20\12\10location\22\4datap\1Z\17\12\1x\22\12\12"
        "\10\10\1\22\4\12\2\10\1b\17\12\1y\22\12\12\10\10\1\22\4\12\2\10\1B\4\12\0"
        "\20\21";
    whet_model *model;
    write_file(scratch_path("external.onnx").text, onnx, sizeof onnx - 1);
    write_file(scratch_path("data").text, &(float){2}, sizeof(float));
    OK(whet_model_open(&model, scratch_path("external.onnx").text, NULL));
    CHECK(came_from(model, "data"));
    whet_model_free(model);
}

TEST_MAIN(cmocka_unit_test(imagenets_folders_go_by_wordnet_id_index_or_name),
          cmocka_unit_test(a_model_knows_the_files_that_it_came_from),
          cmocka_unit_test(a_model_knows_its_external_data),
          cmocka_unit_test(a_setting_or_head_that_does_not_fit_is_refused),
          cmocka_unit_test(a_saved_model_opens_whole),
          cmocka_unit_test(a_missing_misshapen_or_extra_tensor_is_named),
          cmocka_unit_test(configs_are_followed_or_refused),
          cmocka_unit_test(extending_a_head_keeps_known_classes_by_name),
          cmocka_unit_test(a_users_graph_reopens_with_its_adapted_head),
          cmocka_unit_test(a_place_that_cannot_be_written_is_an_error))
