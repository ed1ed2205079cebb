/* Names the pictures that `whet predict -o` writes, so that none replaces another. The images of a
 * folder keep their places in its tree. */
#include "predict.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

static const char *const picture_endings[PICTURES] = {".mask.png", ".overlay.png", ".boxes.png",
                                                      ".heat.png"};

bool is_picture_name(const char *name)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < COUNT(picture_endings); i++) {
        size_t ending = strlen(picture_endings[i]);
        if (length > ending && strcmp(name + length - ending, picture_endings[i]) == 0)
            return true;
    }
    return false;
}

/* The real path of an image's folder operand, with a slash at its end. */
static int find_folder(const arguments *given, const image_file *image, char *path)
{
    const char *folder = given->operands[image->operand];
    if (!realpath(folder, path))
        return failure("cannot read the folder %s: %s", folder, strerror(errno));
    if (path[1])
        memcpy(strchr(path, '\0'), "/", sizeof "/");
    return EXIT_DONE;
}

static bool opens_folder(const image_list *list, size_t index)
{
    return list->items[index].inside &&
           (index == 0 || list->items[index - 1].operand != list->items[index].operand);
}

/* The length of the path of the innermost folder that holds all the folders given. */
static int measure_common_folder(const arguments *given, size_t *length)
{
    char first[PATH_MAX + 1] = "";
    char other[PATH_MAX + 1];
    *length = PATH_MAX;
    for (size_t i = 0; i < given->images->count; i++) {
        if (!opens_folder(given->images, i))
            continue;
        TRY_EXIT(find_folder(given, &given->images->items[i], other));
        if (!first[0])
            memcpy(first, other, sizeof first);
        size_t common = 0;
        for (size_t at = 0; at < *length && first[at] && first[at] == other[at]; at++)
            common = first[at] == '/' ? at + 1 : common;
        *length = common;
    }
    return EXIT_DONE;
}

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Of its last part, with the dot. */
static const char *ending_of(const char *path)
{
    const char *name = last_part(path);
    const char *dot = strrchr(name, '.');
    return dot && dot > name ? dot : strchr(name, '\0');
}

static int set_name(const image_list *list, const char *path, const char *start, const char *rest,
                    size_t length)
{
    char name[PATH_MAX];
    if (snprintf(name, sizeof name, "%s%.*s", start, (int)length, rest) >= PATH_MAX)
        return failure("the path for the picture of %s is too long", path);
    return json_object_set_new_nocheck(list->picture_names, path, json_string_nocheck(name)) == 0
               ? EXIT_DONE
               : failure("out of memory for the pictures' names");
}

static const char *picture_name(const image_list *list, const char *path)
{
    return text_in(list->picture_names, path);
}

static int name_by_stems(const arguments *given)
{
    const image_list *list = given->images;
    char folder[PATH_MAX + 1] = "";
    size_t common;
    TRY_EXIT(measure_common_folder(given, &common));
    for (size_t i = 0; i < list->count; i++) {
        const image_file *image = &list->items[i];
        if (opens_folder(list, i))
            TRY_EXIT(find_folder(given, image, folder));
        const char *rest = image->inside ? image->path + image->inside : last_part(image->path);
        TRY_EXIT(set_name(list, image->path, image->inside ? folder + common : "", rest,
                          (size_t)(ending_of(rest) - rest)));
    }
    return EXIT_DONE;
}

/* Fills `rivals`, by path, with another image that has the same name for its picture. */
static int find_rivals(const image_list *list, json_t *rivals)
{
    json_t *owners = json_object();
    int error = 0;
    for (size_t i = 0; !error && i < list->count; i++) {
        const char *path = list->items[i].path;
        const json_t *owner = json_object_get(owners, picture_name(list, path));
        const char *other = list->items[json_integer_value(owner)].path;
        if (!owner)
            error = json_object_set_new_nocheck(owners, picture_name(list, path),
                                                json_integer((json_int_t)i));
        else if (strcmp(path, other) != 0 && !is_same_file(path, other))
            error = json_object_set_new_nocheck(rivals, other, json_string_nocheck(path)) ||
                    json_object_set_new_nocheck(rivals, path, json_string_nocheck(other));
    }
    json_decref(owners);
    return error ? failure("out of memory for the pictures' names") : EXIT_DONE;
}

/* x.jpg and x.png keep their endings, to tell their pictures apart. */
static int settle_rivalries(const image_list *list, json_t *rivals)
{
    const char *path;
    const json_t *other;
    TRY_EXIT(find_rivals(list, rivals));
    if (json_object_size(rivals) == 0)
        return EXIT_DONE;
    json_object_foreach (rivals, path, other)
        if (strcmp(ending_of(path), ending_of(json_string_value(other))) != 0)
            TRY_EXIT(set_name(list, path, picture_name(list, path), ending_of(path),
                              strlen(ending_of(path))));
    json_object_clear(rivals);
    TRY_EXIT(find_rivals(list, rivals));
    path = json_object_iter_key(json_object_iter(rivals));
    return path ? failure("%s and %s would both write %s.*.png; give a folder that holds both, or "
                          "predict them into different directories",
                          path, text_in(rivals, path), picture_name(list, path))
                : EXIT_DONE;
}

int prepare_picture_path(char *out, const arguments *given, const char *path, int picture)
{
    if (snprintf(out, PATH_MAX, "%s/%s%s", given->output, picture_name(given->images, path),
                 picture_endings[picture]) >= PATH_MAX)
        return failure("the path for the picture of %s is too long", path);
    char *slash = strrchr(out, '/');
    *slash = '\0';
    int status = make_directories(out);
    *slash = '/';
    return status;
}

int check_picture_names(const arguments *given)
{
    given->images->picture_names = json_object();
    TRY_EXIT(name_by_stems(given));
    json_t *rivals = json_object();
    int status = settle_rivalries(given->images, rivals);
    json_decref(rivals);
    return status;
}
