/* ImageNet-1k's classes: their names, and the other ways in which its folders are named. */
#include "model/model.h"

#include <strings.h>

enum { ID_LENGTH = sizeof "n01440764" - 1 };

static const char *name_of(size_t index)
{
    return wh_imagenet_classes[index] + ID_LENGTH + 1;
}

whet_status wh_model_set_default_classes(whet_model *model, size_t count)
{
    WH_TRY(wh_model_set_classes(model, NULL, count));
    for (size_t i = 0; count == WH_IMAGENET_CLASS_COUNT && i < count; i++)
        model->classes[i] = name_of(i);
    return WHET_OK;
}

/* Configs add synonyms, as in "tench, Tinca tinca", and word a few classes otherwise. */
static bool has_imagenet_head(const whet_model *model)
{
    if (model->class_count != WH_IMAGENET_CLASS_COUNT)
        return false;
    size_t agreeing = 0;
    for (size_t i = 0; i < WH_IMAGENET_CLASS_COUNT; i++)
        agreeing += strncasecmp(model->classes[i], name_of(i), strlen(name_of(i))) == 0 ||
                    strncmp(model->classes[i], wh_imagenet_classes[i], ID_LENGTH) == 0;
    return agreeing > WH_IMAGENET_CLASS_COUNT / 2;
}

/* Folders have "Tiger_Shark" for "tiger shark". */
static bool spells(const char *folder, const char *name)
{
    while (*name && (*folder == '_' ? *name == ' ' : strncasecmp(folder, name, 1) == 0)) {
        folder++;
        name++;
    }
    return !*folder && !*name;
}

size_t wh_model_find_imagenet_class(const whet_model *model, const char *name)
{
    if (!has_imagenet_head(model))
        return model->class_count;
    if (*name && !name[strspn(name, "0123456789")])
        return WH_MIN(strtoul(name, NULL, 10), model->class_count);
    size_t found = 0;
    int matches = 0;
    for (size_t i = 0; i < WH_IMAGENET_CLASS_COUNT; i++) {
        bool is_id =
            strlen(name) == ID_LENGTH && strncmp(name, wh_imagenet_classes[i], ID_LENGTH) == 0;
        if (is_id || spells(name, name_of(i))) {
            found = i;
            matches++;
        }
    }
    /* "Cardigan" is a dog, and "cardigan" a garment. */
    return matches == 1 ? found : model->class_count;
}
