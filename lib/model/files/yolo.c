/* What a YOLO file leaves unsaid: its classes, and how its images are prepared. */
#include "model/files/yolo.h"

#include <yaml.h>

/* COCO's 80 classes (Lin et al., 2014; CC BY 4.0), in the order of its category ids. */
static const char *const coco_classes[] = {"person",        "bicycle",      "car",
                                           "motorcycle",    "airplane",     "bus",
                                           "train",         "truck",        "boat",
                                           "traffic light", "fire hydrant", "stop sign",
                                           "parking meter", "bench",        "bird",
                                           "cat",           "dog",          "horse",
                                           "sheep",         "cow",          "elephant",
                                           "bear",          "zebra",        "giraffe",
                                           "backpack",      "umbrella",     "handbag",
                                           "tie",           "suitcase",     "frisbee",
                                           "skis",          "snowboard",    "sports ball",
                                           "kite",          "baseball bat", "baseball glove",
                                           "skateboard",    "surfboard",    "tennis racket",
                                           "bottle",        "wine glass",   "cup",
                                           "fork",          "knife",        "spoon",
                                           "bowl",          "banana",       "apple",
                                           "sandwich",      "orange",       "broccoli",
                                           "carrot",        "hot dog",      "pizza",
                                           "donut",         "cake",         "chair",
                                           "couch",         "potted plant", "bed",
                                           "dining table",  "toilet",       "tv",
                                           "laptop",        "mouse",        "remote",
                                           "keyboard",      "cell phone",   "microwave",
                                           "oven",          "toaster",      "sink",
                                           "refrigerator",  "book",         "clock",
                                           "vase",          "scissors",     "teddy bear",
                                           "hair drier",    "toothbrush"};

/* Ultralytics writes a Python dict such as {0: 'person', 1: 'car'}, which is also YAML. Events keep
 * the nesting in check, since anything but a scalar ends the list. */
static whet_status read_names(const char **names, size_t *count, whet_model *model,
                              yaml_parser_t *parser)
{
    yaml_event_t event;
    for (size_t scalars = 0, mappings = 0; yaml_parser_parse(parser, &event);) {
        yaml_event_type_t type = event.type;
        bool is_name = type == YAML_SCALAR_EVENT && scalars++ % 2 == 1;
        if (is_name && *count < model->class_count)
            names[*count] = wh_pool_text(&model->graph->pool, (char *)event.data.scalar.value);
        yaml_event_delete(&event);
        if (is_name && *count < model->class_count && !names[*count])
            return WHET_OUT_OF_MEMORY;
        *count += is_name;
        mappings += type == YAML_MAPPING_START_EVENT;
        if (mappings > 1 || type == YAML_SEQUENCE_START_EVENT || type == YAML_STREAM_END_EVENT)
            break;
    }
    return parser->error == YAML_MEMORY_ERROR
               ? WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory")
               : WHET_OK;
}

static whet_status take_listed_names(whet_model *model, const char *text, bool *taken)
{
    const char **names = wh_graph_allocate(model->graph, model->class_count, sizeof *names);
    yaml_parser_t parser;
    if (!names || !yaml_parser_initialize(&parser))
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    size_t count = 0;
    whet_status status = read_names(names, &count, model, &parser);
    yaml_parser_delete(&parser);
    *taken = status == WHET_OK && count == model->class_count;
    if (*taken)
        model->classes = names;
    return status;
}

whet_status wh_name_detector_classes(whet_model *model, size_t count, const char *listed)
{
    bool taken = false;
    WH_TRY(wh_model_set_classes(model, NULL, count));
    if (listed)
        WH_TRY(take_listed_names(model, listed, &taken));
    return !taken && count == WH_COUNT(coco_classes)
               ? wh_model_set_classes(model, coco_classes, count)
               : WHET_OK;
}

void wh_prepare_as_yolo(whet_preprocessing *preprocessing, wh_dense_form form)
{
    enum { YOLO_PADDING = 114 };
    preprocessing->fit = WHET_FIT_LETTERBOX;
    preprocessing->padding = YOLO_PADDING;
    if (form != WH_YOLOV8 && preprocessing->channels == WHET_PIXEL_RGB)
        preprocessing->channels = WHET_PIXEL_BGR;
    for (int i = 0; i < 3; i++) {
        preprocessing->mean[i] = 0;
        preprocessing->std[i] = form == WH_YOLOV8 ? 255 : 1;
    }
}
