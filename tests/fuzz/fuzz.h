/* What the fuzz targets share. They work in the current directory, which must be a scratch one. */
#ifndef WH_TESTS_FUZZ_H
#define WH_TESTS_FUZZ_H

#include "core/memory.h"
#include "core/os/file.h"

#include <string.h>
#include <whet/whet.h>

typedef struct fuzz_target {
    const char *name;
    void (*start)(void); /* makes the seeds, and whatever else each run needs */
    void (*run)(const uint8_t *bytes, size_t size);
} fuzz_target;

extern const fuzz_target fuzz_boxes, fuzz_checkpoint, fuzz_config, fuzz_exif, fuzz_image, fuzz_list,
    fuzz_npy, fuzz_onnx, fuzz_polygons, fuzz_recordio, fuzz_safetensors;

/* For what must work whatever the input: ends the process, which libFuzzer takes for a finding. */
_Noreturn void give_up(const char *what);
#define MUST(call) ((call) == WHET_OK ? (void)0 : give_up(#call))

/* Whether a call on fuzzed input worked. A failure must not be whet's own. */
bool worked(whet_status status);

void put_file(const char *name, const void *bytes, size_t size);
void add_seed(const void *bytes, size_t size);
void add_seed_file(const char *name);
#define TEXT_SEED(text) add_seed(text, sizeof(text) - 1)

/* Reads every byte, so that AddressSanitizer sees any that is not there. */
void touch(const void *bytes, size_t size);

#endif
