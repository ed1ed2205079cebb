/* Opens a data set on disk: tries the layouts in turn, with class folders as the last resort. */
#include "data/layouts/classes.h"
#include "data/layouts/layouts.h"
#include "data/layouts/opening.h"

enum { LABELS = 1, MASKS = 2, BOXES = 4, NUMBERS = 8, VERDICTS = 16 };

static const struct {
    const char *name;
    wh_layout_reader read;
    unsigned gives;
} layouts[] = {{"good and anomalous", wh_read_anomalies, VERDICTS},
               {"masks", wh_read_masks, MASKS},
               {"boxes", wh_read_boxes, BOXES | MASKS},
               {"RecordIO", wh_read_records, LABELS},
               {"list", wh_read_lists, LABELS | NUMBERS}};

static bool is_wanted(const wh_reading *reading, unsigned given)
{
    const wh_task *task = wh_task_of(reading->options->task);
    if (wh_finds_anomalies(reading->options->task))
        return given & VERDICTS;
    return !wh_is_task(reading->options->task) || given & (task->numbers ? NUMBERS
                                                           : task->masks ? MASKS
                                                           : task->boxes ? BOXES
                                                                         : LABELS);
}

static whet_status read_file(const whet_dataset *dataset, const wh_sample *sample,
                             wh_example *example)
{
    return wh_image_load(&example->image, sample->path, example->view);
}

static bool is_read(const wh_reading *reading)
{
    return wh_sample_count(reading->dataset) > 0;
}

static whet_status try_layouts(wh_reading *reading, wh_folder *level)
{
    whet_dataset *dataset = reading->dataset;
    for (size_t i = 0; i < WH_COUNT(layouts) && !is_read(reading); i++) {
        dataset->layout = layouts[i].name;
        if (is_wanted(reading, layouts[i].gives))
            WH_TRY(layouts[i].read(reading, level));
    }
    return WHET_OK;
}

/* A folder that cannot be read may be a stray one, but not where it lies among images or masks. */
static whet_status explore(wh_tree *tree)
{
    WH_TRY(wh_list_folder(tree, tree->root));
    WH_TRY(wh_explore(tree, tree->root, NULL, NULL));
    for (size_t i = 0; i < tree->all.count; i++) {
        wh_folder *folder = tree->all.items[i];
        const wh_folder *named = folder;
        while (named->parent && !wh_is_layout_name(&named->name))
            named = named->parent;
        if (!folder->listed && named->parent && wh_split_of(folder) != WHET_SPLIT_TEST)
            WH_TRY(wh_walk(tree, folder, NULL, NULL));
    }
    return WHET_OK;
}

static whet_status read_directory(wh_reading *reading)
{
    whet_dataset *dataset = reading->dataset;
    wh_folder *root = reading->tree.root;
    WH_TRY(explore(&reading->tree));
    wh_folder *level = root;
    for (wh_folder *inner = root; inner && !is_read(reading); inner = wh_only_folder(inner)) {
        WH_TRY(try_layouts(reading, inner));
        level = inner;
    }
    if (is_read(reading))
        return WHET_OK;
    if (wh_task_of(dataset->task)->masks)
        return WH_FAIL(WHET_BAD_FILE,
                       "%s has no masks; put them in masks/ beside images/, under their images' "
                       "names, or give polygons in COCO's, LabelMe's or YOLO's files",
                       root->path);
    if (wh_task_of(dataset->task)->boxes)
        return WH_FAIL(
            WHET_BAD_FILE,
            "%s has no boxes: no COCO .json file, no data.yaml or labels/ of YOLO's, and "
            "no Pascal VOC .xml files",
            root->path);
    if (wh_predicts_numbers(dataset->task))
        return WH_FAIL(WHET_BAD_FILE,
                       "%s has no list of numbers; put a .csv file beside the images, with a "
                       "header such as 'file,width_mm'",
                       root->path);
    if (wh_finds_anomalies(dataset->task))
        return WH_FAIL(WHET_BAD_FILE, "%s has no good images; put them in it, or in train/good/",
                       root->path);
    /* A folder that holds the images themselves is the one class. */
    bool has_folders = false;
    for (size_t i = 0; i < level->folders.count; i++)
        has_folders |= wh_holds_images(level->folders.items[i]);
    if (!has_folders || level->images.count > level->folders.count)
        level = root;
    dataset->layout = "class folders";
    if (level != root)
        WH_TRY(wh_note(dataset, "the classes are in %s/", wh_short_path(dataset, level->path)));
    return wh_read_class_folders(reading, level);
}

static whet_status read_path(wh_reading *reading, const char *path)
{
    whet_dataset *dataset = reading->dataset;
    size_t length = strlen(path);
    if (wh_is_file(path)) {
        if (!(reading->file = wh_pool_text(&dataset->pool, path)))
            return WHET_OUT_OF_MEMORY;
        length = (size_t)(wh_last_part(path) - path);
    }
    bool here = reading->file && length == 0;
    WH_TRY(wh_tree_open(&reading->tree, &dataset->pool, here ? "." : path, here ? 1 : length));
    dataset->root = reading->tree.root->path;
    WH_TRY(reading->file ? try_layouts(reading, reading->tree.root) : read_directory(reading));
    if (!is_read(reading))
        return WH_FAIL(WHET_UNSUPPORTED,
                       "%s is not a directory, a .csv, .tsv or .rec file with labels, or COCO's "
                       ".json or YOLO's .yaml with boxes%s",
                       path,
                       wh_is_task(reading->options->task) ? "; or --task does not suit it" : "");
    if (!dataset->classes_are_listed)
        WH_TRY(wh_settle_classes(dataset));
    return reading->file ? WHET_OK : wh_find_unused(reading);
}

whet_status whet_dataset_open(whet_dataset **out, const char *path,
                              const whet_dataset_options *options)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(path);
    whet_dataset *dataset;
    whet_dataset_options known;
    WH_TRY(wh_dataset_start(&dataset, &known, options));
    dataset->read = read_file;
    dataset->images_are_files = true;
    wh_reading reading = {.dataset = dataset, .options = &known, .known = json_object()};
    whet_status status = read_path(&reading, path);
    json_decref(reading.known);
    free(reading.used.items);
    wh_tree_release(&reading.tree);
    return wh_dataset_finish(out, dataset, &known, status);
}
