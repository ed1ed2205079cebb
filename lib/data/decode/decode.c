/* Opens image files, and turns them upright. */
#include "data/decode/decode.h"

enum { MAX_FILE_SIZE = 1 << 30 };

whet_status wh_image_decode(whet_image **out, const void *bytes, size_t size, wh_view *view)
{
    WH_REQUIRE(size <= MAX_FILE_SIZE, "an image file of %zu bytes is over the limit of %d", size,
               MAX_FILE_SIZE);
    wh_decoded decoded = {.view = view};
    whet_status status = wh_decode(&decoded, bytes, size);
    if (status == WHET_OK)
        status = wh_turn_upright(&decoded);
    if (status == WHET_OK)
        *out = decoded.image;
    else
        whet_image_free(decoded.image);
    return status;
}

/* A start that is decoded alone looks damaged, but shows a format or a size that is unsupported. */
static whet_status check_start(const void *start, size_t size)
{
    wh_decoded decoded = {0};
    whet_status status = wh_decode(&decoded, start, WH_FILE_START / 16);
    whet_image_free(decoded.image);
    return status == WHET_UNSUPPORTED ? status : WHET_OK;
}

whet_status wh_read_image_file(char **bytes, size_t *size, const char *path)
{
    return wh_file_read_checked(path, MAX_FILE_SIZE, check_start, bytes, size);
}

whet_status wh_image_load(whet_image **out, const char *path, wh_view *view)
{
    char *bytes;
    size_t size;
    WH_TRY(wh_read_image_file(&bytes, &size, path));
    whet_status status = wh_in_context(wh_image_decode(out, bytes, size, view), path);
    free(bytes);
    return status;
}

whet_status whet_image_decode_unchanged(whet_image **out, const void *bytes, size_t size)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(bytes);
    return wh_image_decode(out, bytes, size, NULL);
}

whet_status whet_image_load_unchanged(whet_image **out, const char *path)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(path);
    return wh_image_load(out, path, NULL);
}

static whet_status finish_as_rgb(whet_image **out)
{
    whet_status status = wh_narrow_to_rgb(out);
    if (status != WHET_OK) {
        whet_image_free(*out);
        *out = NULL;
    }
    return status;
}

whet_status whet_image_decode(whet_image **out, const void *bytes, size_t size)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(bytes);
    WH_TRY(wh_image_decode(out, bytes, size, NULL));
    return finish_as_rgb(out);
}

whet_status whet_image_load(whet_image **out, const char *path)
{
    WH_CLEAR_OUT(out);
    WH_NOT_NULL(path);
    WH_TRY(wh_image_load(out, path, NULL));
    return finish_as_rgb(out);
}

whet_status wh_mask_load(wh_decoded *decoded, const char *path)
{
    char *bytes;
    size_t size;
    WH_TRY(wh_read_image_file(&bytes, &size, path));
    whet_status status = wh_in_context(wh_decode_mask(decoded, (uint8_t *)bytes, size), path);
    free(bytes);
    return status;
}
