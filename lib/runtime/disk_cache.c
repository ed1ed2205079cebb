/* Tuning results and compiled kernels on disk: one file per key, named by the key's hash, holding
 * a checksum of key and contents, then the contents. Anything wrong with a file is a miss. */
#include "core/os/file.h"
#include "core/random.h"
#include "runtime/device.h"

#include <inttypes.h>

enum { MAX_ENTRY_SIZE = 64 << 20 };

static char *entry_path(const whet_device *device, const char *key)
{
    return device->cache_directory
               ? wh_format("%s/%016" PRIx64, device->cache_directory, wh_hash_text(0, key))
               : NULL;
}

static uint64_t checksum(const char *key, const void *data, size_t size)
{
    return wh_hash(wh_hash_text(1, key), data, size);
}

void *wh_cache_load(whet_device *device, const char *key, size_t *size)
{
    char *path = entry_path(device, key);
    char *data = NULL;
    uint64_t stored;
    bool valid = path && wh_file_read(path, MAX_ENTRY_SIZE, &data, size) == WHET_OK &&
                 *size >= sizeof stored;
    free(path);
    if (valid) {
        *size -= sizeof stored;
        memcpy(&stored, data, sizeof stored);
        memmove(data, data + sizeof stored, *size);
        if (stored == checksum(key, data, *size))
            return data;
    }
    free(data);
    return NULL;
}

void wh_cache_store(whet_device *device, const char *key, const void *data, size_t size)
{
    char *path = entry_path(device, key);
    uint64_t sum = checksum(key, data, size);
    if (path && (wh_make_directories(device->cache_directory) != WHET_OK ||
                 wh_file_write(path, &sum, sizeof sum, data, size) != WHET_OK))
        wh_log(device, WHET_LOG_DEBUG, "nothing cached: %s", whet_last_error());
    free(path);
}
