/* Pascal VOC's layout: an XML file for each image, and perhaps lists of the splits in ImageSets/.
 */
#include "data/layouts/boxes/voc_file.h"

/* A bit for each list that names an image. The splits' come first. */
enum { TRAINVAL = 1 << WH_SPLITS, UNSPLIT = TRAINVAL << 1, ANNOTATED = UNSPLIT << 1 };

/* A folder with ImageSets/, or the root. */
typedef struct voc_home {
    wh_collection *all;
    wh_folder *folder;
    const wh_folder *sets; /* that holds the lists */
    json_t *names;         /* the bits of each */
    int lists;             /* the bits of all */
} voc_home;

static whet_status set_bit(voc_home *home, const char *name, int bit)
{
    json_int_t bits = json_integer_value(json_object_get(home->names, name)) | bit;
    return json_object_set_new_nocheck(home->names, name, json_integer(bits)) == 0
               ? WHET_OK
               : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
}

static whet_status read_list(voc_home *home, const char *path, int bit)
{
    char *text;
    WH_TRY(wh_read_text(&text, path, home->all->reading->options->encoding));
    whet_status status = wh_mark_used(home->all->reading, path);
    for (char *rest = text, *name; status == WHET_OK && (name = wh_next_line(&rest));) {
        if (wh_is_image_name(name) || wh_has_ending(name, ".xml"))
            name[wh_stem_length(name)] = '\0';
        size_t first = strcspn(name, "/\\");
        if (name[first] && wh_read_name(name, first).content != WH_ANY_CONTENT)
            name += first + 1;
        home->lists |= *name ? bit : 0;
        status = *name ? set_bit(home, name, bit) : WHET_OK;
    }
    free(text);
    return status;
}

static whet_status read_lists(voc_home *home)
{
    const wh_folder *sets = wh_find_folder(home->folder, "ImageSets");
    if (!sets)
        return WHET_OK;
    home->sets = wh_find_folder(sets, "Main") ? wh_find_folder(sets, "Main") : sets;
    for (size_t i = 0; i < home->sets->others.count; i++) {
        const char *name = wh_last_part(home->sets->others.items[i]);
        size_t length = wh_stem_length(name);
        int split = wh_usual_split(name, length);
        int bit = split != WH_NO_SPLIT                     ? 1 << split
                  : wh_is_one_of(name, length, "trainval") ? TRAINVAL
                  : wh_is_one_of(name, length, "default")  ? UNSPLIT
                                                           : 0;
        if (bit && wh_has_ending(name, ".txt"))
            WH_TRY(read_list(home, home->sets->others.items[i], bit));
    }
    whet_dataset *dataset = home->all->reading->dataset;
    return home->lists & ~UNSPLIT ? wh_note(dataset, "the splits are listed in %s/",
                                            wh_short_path(dataset, home->sets->path))
                                  : WHET_OK;
}

/* Whether an image with these bits is in a split. Without train.txt, all that is not held back is
 * trained on. */
static bool is_in(const voc_home *home, int bits, int split)
{
    bool is_held_back = bits & (1 << WHET_SPLIT_VALIDATION | 1 << WHET_SPLIT_TEST);
    if (split != WHET_SPLIT_TRAIN || (home->lists & 1 << WHET_SPLIT_TRAIN))
        return bits & 1 << split;
    return !is_held_back && (!(home->lists & TRAINVAL) || (bits & TRAINVAL));
}

/* The image has the file's own name, as the one written inside is often out of date. */
static whet_status read_and_locate(wh_collection *all, const char *name)
{
    wh_annotated_image *image = wh_last_image(all);
    wh_voc_file file = {0};
    WH_TRY(wh_read_voc_file(&file, all));
    if (file.is_other)
        return WHET_OK;
    WH_TRY(wh_mark_used(all->reading, image->file));
    const char *stem = wh_last_part(name);
    bool agrees = wh_is_image_name(file.image_name) && stem == name &&
                  wh_stem_length(file.image_name) == strlen(stem) &&
                  strncmp(file.image_name, stem, strlen(stem)) == 0;
    whet_status status = wh_locate_image(all, image, image->file, agrees ? file.image_name : name);
    if (status == WHET_BAD_FILE && *file.image_name)
        status = wh_locate_image(all, image, image->file, agrees ? name : file.image_name);
    WH_TRY(wh_in_context(status, image->file));
    int splits[] = {wh_split_in_path(all->reading->dataset, image->file),
                    wh_split_in_path(all->reading->dataset, image->path)};
    if (splits[0] == splits[1] || splits[0] == WH_NO_SPLIT || splits[1] == WH_NO_SPLIT)
        return WHET_OK;
    return WH_FAIL(WHET_BAD_FILE, "%s has no image in its split; %s is in another", image->file,
                   image->path);
}

static whet_status add_file(voc_home *home, const wh_folder *folder, const char *path)
{
    wh_collection *all = home->all;
    /* Its name is its path from the annotations' folder. */
    const wh_folder *top = folder;
    while (top != home->folder && top->name.content == WH_ANY_CONTENT)
        top = top->parent;
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s",
             top == home->folder ? wh_last_part(path) : path + strlen(top->path) + 1);
    name[wh_stem_length(name)] = '\0';
    const char *key = json_object_get(home->names, name) ? name : wh_last_part(name);
    int bits = (int)json_integer_value(json_object_get(home->names, key));
    if (bits)
        WH_TRY(set_bit(home, key, ANNOTATED));
    for (int split = 0; split < WH_SPLITS; split++) {
        if (!is_in(home, bits, split))
            continue;
        WH_TRY(wh_begin_image(all, path, home->lists & ~UNSPLIT ? split : wh_split_of(folder)));
        WH_TRY(wh_end_image(all, wh_last_image(all), read_and_locate(all, name)));
    }
    return WHET_OK;
}

/* CVAT lists an image without objects, and writes no file for it. */
static whet_status add_unannotated(const voc_home *home)
{
    wh_collection *all = home->all;
    const char *name;
    const json_t *value;
    json_object_foreach (home->names, name, value) {
        int bits = (int)json_integer_value(value);
        for (int split = 0; !(bits & ANNOTATED) && split < WH_SPLITS; split++) {
            if (!is_in(home, bits, split))
                continue;
            WH_TRY(wh_begin_image(all, NULL, home->lists & ~UNSPLIT ? split : WH_NO_SPLIT));
            wh_annotated_image *image = wh_last_image(all);
            whet_status status = wh_locate_image(all, image, home->sets->path, name);
            WH_TRY(wh_end_image(all, image, wh_in_context(status, home->sets->path)));
        }
    }
    return WHET_OK;
}

static bool is_home(const wh_folder *folder)
{
    return !folder->parent || wh_find_folder(folder, "ImageSets");
}

static whet_status add_folder(void *user, wh_folder *folder)
{
    voc_home *home = user;
    const wh_folder *nearest = folder;
    while (!is_home(nearest))
        nearest = nearest->parent;
    for (size_t i = 0; nearest == home->folder && i < folder->others.count; i++) {
        const char *path = folder->others.items[i];
        if (wh_has_ending(path, ".xml") && wh_is_asked_for(home->all->reading, path))
            WH_TRY(add_file(home, folder, path));
    }
    return WHET_OK;
}

static whet_status read_home(void *user, wh_folder *folder)
{
    wh_collection *all = user;
    if (!is_home(folder))
        return WHET_OK;
    voc_home home = {all, folder, .names = json_object()};
    whet_status status =
        home.names ? read_lists(&home) : WH_FAIL(WHET_OUT_OF_MEMORY, "the host is out of memory");
    if (status == WHET_OK)
        status = wh_explore(&all->reading->tree, folder, add_folder, &home);
    if (status == WHET_OK && home.sets)
        status = add_unannotated(&home);
    json_decref(home.names);
    return status;
}

whet_status wh_read_voc(wh_collection *all)
{
    return wh_explore(&all->reading->tree, all->reading->tree.root, read_home, all);
}
