/* libFuzzer's entry points. WHET_FUZZ_TARGET names the parser; run.sh is the way to start it. */
#include "fuzz.h"

#include "core/random.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static const fuzz_target *chosen;

void give_up(const char *what)
{
    fprintf(stderr, "%s: %s\n", what, whet_last_error());
    abort();
}

bool worked(whet_status status)
{
    if (status == WHET_INTERNAL_ERROR || (status != WHET_OK && !*whet_last_error()))
        give_up("bad input must be refused with a reason");
    return status == WHET_OK;
}

void put_file(const char *name, const void *bytes, size_t size)
{
    FILE *file = fopen(name, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        give_up(name);
}

void add_seed(const void *bytes, size_t size)
{
    static int count;
    char name[32];
    snprintf(name, sizeof name, "seeds/%d", count++);
    put_file(name, bytes, size);
}

void add_seed_file(const char *name)
{
    char *bytes;
    size_t size;
    MUST(wh_file_read(name, SIZE_MAX, &bytes, &size));
    add_seed(bytes, size);
    free(bytes);
}

void touch(const void *bytes, size_t size)
{
    volatile uint64_t hash = wh_hash(0, bytes, size);
    (void)hash;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const fuzz_target *const targets[] = {
        &fuzz_boxes, &fuzz_checkpoint, &fuzz_config,   &fuzz_exif,     &fuzz_image,      &fuzz_list,
        &fuzz_npy,   &fuzz_onnx,       &fuzz_polygons, &fuzz_recordio, &fuzz_safetensors};
    const char *name = getenv("WHET_FUZZ_TARGET");
    for (size_t i = 0; name && i < WH_COUNT(targets); i++)
        if (strcmp(name, targets[i]->name) == 0)
            chosen = targets[i];
    if (!chosen)
        give_up("WHET_FUZZ_TARGET names no target");
    MUST(wh_make_directories("seeds"));
    chosen->start();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    chosen->run(bytes, size);
    return 0;
}
