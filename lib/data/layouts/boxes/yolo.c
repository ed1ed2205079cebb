/* YOLO's layout: a label file for each image. data.yaml, or lists such as train.txt, say where each
 * split's images are. Without those, every folder of images with label files counts. */
#include "data/layouts/boxes/yolo_labels.h"

typedef struct yolo_reader {
    wh_collection *all;
    wh_yolo_config config;
    wh_label_folders label_folders;
    int split; /* of the place that is being read */
} yolo_reader;

/* The collection's last image has its path. */
static whet_status label_image(yolo_reader *job)
{
    wh_annotated_image *image = wh_last_image(job->all);
    WH_TRY(wh_find_label_file(&image->file, &job->label_folders, job->all->reading, image->path));
    return image->file ? wh_read_label_file(job->all, &job->config) : WHET_OK;
}

static whet_status add_folder(void *user, wh_folder *folder)
{
    yolo_reader *job = user;
    for (size_t i = 0; i < folder->images.count; i++) {
        WH_TRY(wh_begin_image(job->all, NULL, job->split));
        wh_last_image(job->all)->path = folder->images.items[i];
        WH_TRY(wh_end_image(job->all, wh_last_image(job->all), label_image(job)));
    }
    return WHET_OK;
}

/* A training or validation folder counts even without labels, so that it is missed. */
static whet_status add_if_labelled(void *user, wh_folder *folder)
{
    yolo_reader *job = user;
    const char *file = NULL;
    for (size_t i = 0; !file && i < folder->images.count; i++)
        WH_TRY(wh_find_label_file(&file, &job->label_folders, job->all->reading,
                                  folder->images.items[i]));
    job->split = wh_split_of(folder);
    bool is_split = job->split != WH_NO_SPLIT && wh_is_layout_name(&folder->name) &&
                    folder->name.content != WH_MASKS;
    return file || is_split ? add_folder(job, folder) : WHET_OK;
}

static whet_status add_list(yolo_reader *job, const char *path)
{
    wh_collection *all = job->all;
    char *text;
    WH_TRY(wh_read_text(&text, path, all->reading->options->encoding));
    whet_status status = wh_mark_used(all->reading, path);
    char *rest = text;
    char *name;
    for (size_t line = 1; status == WHET_OK && (name = wh_next_line(&rest)); line++) {
        if (!*name || (status = wh_begin_image(all, NULL, job->split)) != WHET_OK)
            continue;
        status = wh_locate_image(all, wh_last_image(all), path, name);
        status = status == WHET_OK
                     ? label_image(job)
                     : WH_FAIL(status, "%s, line %zu: %s", path, line, whet_last_error());
        status = wh_end_image(all, wh_last_image(all), status);
    }
    free(text);
    return status;
}

/* Joins the parts to data.yaml's folder, and spells the result as the tree does. */
static bool exists(char *path, const yolo_reader *job, const char *base, const char *place)
{
    const char *parts[] = {base ? base : ".", place};
    size_t length = (size_t)(wh_last_part(job->config.path) - job->config.path);
    length = (size_t)snprintf(path, PATH_MAX, "%.*s", length ? (int)length - 1 : 1,
                              length ? job->config.path : ".");
    for (size_t i = 0; i < WH_COUNT(parts); i++) {
        length = *parts[i] == '/' ? 0 : length;
        for (const char *name = parts[i]; *(name += strspn(name, "/")); name += strcspn(name, "/"))
            if (length < PATH_MAX && (*name != '.' || strcspn(name, "/") > 1))
                length += (size_t)snprintf(path + length, PATH_MAX - length, "/%.*s",
                                           (int)strcspn(name, "/"), name);
    }
    return length < PATH_MAX && (wh_is_directory(path) || wh_is_file(path));
}

/* The paths are often those of another machine, and Roboflow's begin with a "../" too many. The
 * data beside the file goes before any elsewhere, which may be an older copy. */
static bool find_place(char *path, const yolo_reader *job, const char *place)
{
    static const char splits[] = "train training val valid validation test testing";
    const char *base = job->config.base;
    bool stays = *place != '/' && strncmp(place, "..", 2) != 0;
    if (stays && base && *base != '/' && strncmp(base, "..", 2) != 0 &&
        exists(path, job, base, place))
        return true;
    const char *inside = place + strspn(place, "./");
    if (*place != '/' && exists(path, job, NULL, stays ? place : inside))
        return true;
    if (exists(path, job, base, place) || exists(path, job, NULL, place))
        return true;
    for (const char *slash = inside; (slash = strchr(slash, '/')) && slash[1];) {
        slash++;
        if (wh_has_word(slash, splits) == wh_has_word(place, splits) &&
            exists(path, job, NULL, slash))
            return true;
    }
    return false;
}

static whet_status add_place(yolo_reader *job, const char *place)
{
    whet_dataset *dataset = job->all->reading->dataset;
    char path[PATH_MAX];
    if (!find_place(path, job, place)) {
        /* Roboflow names all three splits, whichever it wrote. */
        if (job->split != WHET_SPLIT_TRAIN)
            return (job->split == WHET_SPLIT_TEST ? wh_note : wh_warn)(
                dataset, "%s has its %s images in '%s', which is not there",
                wh_short_path(dataset, job->config.path), wh_split_title(job->split), place);
        return WH_FAIL(WHET_BAD_FILE, "%s has its training images in '%s', which is not there",
                       job->config.path, place);
    }
    if (wh_short_path(dataset, path) == path && strcmp(path, dataset->root) != 0)
        WH_TRY(wh_note(dataset, "%s images are in %s", wh_split_title(job->split), path));
    if (wh_is_file(path))
        return add_list(job, path);
    wh_tree tree = {0};
    whet_status status = wh_tree_open(&tree, &dataset->pool, path, strlen(path));
    if (status == WHET_OK)
        status = wh_walk(&tree, tree.root, add_folder, job);
    wh_tree_release(&tree);
    return status;
}

/* Darknet's data, and CVAT's export of it, have no data.yaml. */
static whet_status add_without_places(yolo_reader *job)
{
    static const char *const lists[WH_SPLITS] = {"train.txt", "val.txt valid.txt validation.txt",
                                                 "test.txt"};
    wh_tree *tree = &job->all->reading->tree;
    const wh_folder *home = tree->root;
    while (home && !wh_find_file(home, lists[WHET_SPLIT_TRAIN]))
        home = wh_only_folder(home);
    if (!home)
        return wh_explore(tree, tree->root, add_if_labelled, job);
    for (job->split = 0; job->split < WH_SPLITS; job->split++)
        if (wh_find_file(home, lists[job->split]))
            WH_TRY(wh_end_file(job->all, job->split,
                               add_list(job, wh_find_file(home, lists[job->split]))));
    return WHET_OK;
}

/* The tree's folders are in the order in which they were found, so the root's file goes first. */
static const char *find_class_list(const wh_tree *tree)
{
    for (size_t i = 0; i < tree->all.count; i++) {
        const wh_folder *folder = tree->all.items[i];
        const char *path = wh_find_file(folder, "classes.txt _darknet.labels labels.txt");
        for (size_t j = 0; !path && j < folder->others.count; j++)
            path =
                wh_has_ending(folder->others.items[j], ".names") ? folder->others.items[j] : NULL;
        if (path)
            return path;
    }
    return NULL;
}

static whet_status read_config(yolo_reader *job)
{
    wh_reading *reading = job->all->reading;
    const wh_text_list *files = &job->all->files;
    if (wh_has_ending(files->items[0], ".txt")) {
        const char *list = find_class_list(&reading->tree);
        return list
                   ? wh_read_class_lines(&job->config, reading, list)
                   : wh_warn(reading->dataset,
                             "no data.yaml or classes.txt names the classes, so they go by number");
    }
    const char *best = NULL;
    size_t ties = 0;
    for (int named = 1; named >= 0 && !best; named--) {
        for (size_t i = 0; i < files->count; i++) {
            const char *name = wh_last_part(files->items[i]);
            if (named && !wh_is_one_of(name, wh_stem_length(name), "data dataset"))
                continue;
            if (++ties > 1)
                return WH_FAIL(WHET_BAD_FILE,
                               "both %s and %s describe data; give the right one in place of the "
                               "directory",
                               best, files->items[i]);
            best = files->items[i];
        }
    }
    return wh_read_data_yaml(&job->config, reading, best);
}

static whet_status read_all(yolo_reader *job)
{
    whet_dataset *dataset = job->all->reading->dataset;
    const wh_text_list *places = job->config.places;
    WH_TRY(read_config(job));
    dataset->classes_are_listed = job->config.path != NULL;
    if (job->config.path)
        WH_TRY(wh_note(dataset, "%s names the classes", wh_short_path(dataset, job->config.path)));
    if (places[0].count + places[1].count + places[2].count == 0)
        return add_without_places(job);
    for (job->split = 0; job->split < WH_SPLITS; job->split++)
        for (size_t i = 0; i < places[job->split].count; i++)
            WH_TRY(wh_end_file(job->all, job->split, add_place(job, places[job->split].items[i])));
    return WHET_OK;
}

whet_status wh_read_yolo(wh_collection *all)
{
    yolo_reader *job;
    WH_NEW(job, 1);
    job->all = all;
    all->in_shares = true;
    whet_status status = read_all(job);
    wh_yolo_config_release(&job->config);
    free(job);
    return status;
}
