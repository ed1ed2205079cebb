/* Reads weights that are split over several safetensors files, as save_pretrained writes them. */
#include "model/files/shards.h"

#include "formats/paths.h"

#include <string.h>

/* A tensor that the index does not put in this shard could be a stale copy of another's. */
static whet_status check_shard(const wh_blob_list *tensors, size_t first, const json_t *map,
                               const char *shard)
{
    for (size_t i = first; i < tensors->count; i++) {
        const char *listed = json_string_value(json_object_get(map, tensors->items[i].name));
        if (!listed || strcmp(listed, shard) != 0)
            return WH_FAIL(WHET_BAD_FILE,
                           "%s holds the tensor '%s', which the index does not put there; save or "
                           "download the model again",
                           shard, tensors->items[i].name);
    }
    return WHET_OK;
}

static whet_status read_shard(wh_blob_list *tensors, const json_t *map, const char *directory,
                              const char *shard, json_t *files)
{
    if (!shard || wh_leaves_directory(shard))
        return WH_FAIL(WHET_BAD_FILE, "the shard '%s' is not a file inside the model's directory",
                       shard ? shard : "");
    size_t first = tensors->count;
    char *note = NULL;
    char *path = wh_format("%s%s", directory, shard);
    whet_status status = path ? wh_safetensors_read_file(tensors, &note, path) : WHET_OUT_OF_MEMORY;
    if (status == WHET_OK)
        status = wh_note_file(files, path);
    free(note);
    free(path);
    return status == WHET_OK ? check_shard(tensors, first, map, shard) : status;
}

whet_status wh_read_shards(wh_blob_list *tensors, json_t *index, const char *directory,
                           json_t *files)
{
    json_t *map = json_object_get(index, "weight_map");
    if (json_object_size(map) == 0 || json_object_size(map) > WH_MAX_TENSORS)
        return WH_FAIL(WHET_BAD_FILE,
                       "its 'weight_map' lists %zu tensors; a model has from 1 to %d",
                       json_object_size(map), WH_MAX_TENSORS);
    const char *name;
    json_t *shard;
    json_object_foreach (map, name, shard) {
        if (wh_blob_list_find(tensors, name))
            continue;
        WH_TRY(read_shard(tensors, map, directory, json_string_value(shard), files));
        if (!wh_blob_list_find(tensors, name))
            return WH_FAIL(WHET_BAD_FILE,
                           "the tensor '%s' is missing from %s; save or download the model again",
                           name, json_string_value(shard));
    }
    return WHET_OK;
}
