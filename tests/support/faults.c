/* The faults' state, and stand-ins for the C library's file functions. */
#include "faults.h"

#include "runtime/device.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

enum { MAX_BLOCKS = 1 << 14 };

static struct {
    pthread_mutex_t lock;
    bool armed;
    bool lasting;
    bool reached;
    fault_kind kind;
    long calls_left;
    void *blocks[MAX_BLOCKS]; /* those that were made while armed */
    long block_count;
    wh_backend watched;
    const wh_backend *real;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* jansson's parser drops a character if one allocation fails and the next works, so there a
 * shortage lasts until it returns. */
static _Thread_local bool parsing;

bool fails(fault_kind kind)
{
    pthread_mutex_lock(&state.lock);
    bool failing = state.armed && kind == state.kind &&
                   (state.calls_left-- == 0 || (state.reached && (state.lasting || parsing)));
    state.reached |= failing;
    pthread_mutex_unlock(&state.lock);
    if (failing)
        errno = kind == FAULT_FILES ? EIO : ENOMEM;
    return failing;
}

void *remember(void *block)
{
    pthread_mutex_lock(&state.lock);
    if (block && state.armed) {
        CHECK(state.block_count < MAX_BLOCKS);
        state.blocks[state.block_count++] = block;
    }
    pthread_mutex_unlock(&state.lock);
    return block;
}

void forget(const void *block)
{
    pthread_mutex_lock(&state.lock);
    for (long i = state.block_count - 1; block && i >= 0; i--) {
        if (state.blocks[i] == block) {
            state.blocks[i] = state.blocks[--state.block_count];
            break;
        }
    }
    pthread_mutex_unlock(&state.lock);
}

/* The linker chooses these names.
 * NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp)
 */
#define WRAP_FILE_CALL(type, name, failure, parameters, ...) \
    WRAP(type, name, parameters) \
    { \
        return fails(FAULT_FILES) ? (failure) : __real_##name(__VA_ARGS__); \
    }

/* clang-format off */
WRAP_FILE_CALL(int, open, -1, (const char *name, int flags, mode_t mode), name, flags, mode)
WRAP_FILE_CALL(int, fstat, -1, (int file, struct stat *about), file, about)
WRAP_FILE_CALL(ssize_t, pread, -1, (int file, void *to, size_t size, off_t at), file, to, size, at)
WRAP_FILE_CALL(DIR *, opendir, NULL, (const char *name), name)
WRAP_FILE_CALL(struct dirent *, readdir, NULL, (DIR *directory), directory)
WRAP_FILE_CALL(FILE *, fopen, NULL, (const char *name, const char *mode), name, mode)
WRAP_FILE_CALL(size_t, fwrite, 0, (const void *from, size_t size, size_t count, FILE *to), from, size, count, to)
WRAP_FILE_CALL(int, fflush, EOF, (FILE *stream), stream)
WRAP_FILE_CALL(int, fsync, -1, (int file), file)
WRAP_FILE_CALL(int, mkdir, -1, (const char *name, mode_t mode), name, mode)
WRAP_FILE_CALL(int, rename, -1, (const char *from, const char *to), from, to)
/* clang-format on */

WRAP(int, fclose, (FILE * stream))
{
    int result = __real_fclose(stream);
    return fails(FAULT_FILES) ? EOF : result;
}

WRAP(json_t *, json_loadb, (const char *text, size_t size, size_t flags, json_error_t *error))
{
    parsing = true;
    json_t *json = __real_json_loadb(text, size, flags, error);
    parsing = false;
    return json;
}

void *__wrap_malloc(size_t size);
void __wrap_free(void *block);

void arm_fault(fault_kind kind, long number, bool lasting)
{
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
    pthread_mutex_lock(&state.lock);
    state.armed = true;
    state.reached = false;
    state.kind = kind;
    state.calls_left = number;
    state.lasting = lasting;
    pthread_mutex_unlock(&state.lock);
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,cert-dcl37-c,cert-dcl51-cpp) */

bool disarm_fault(void)
{
    pthread_mutex_lock(&state.lock);
    state.armed = false;
    bool reached = state.reached;
    pthread_mutex_unlock(&state.lock);
    return reached;
}

long count_resources(void)
{
    long files = 0;
    for (int file = 0; file < 256; file++)
        files += fcntl(file, F_GETFD) >= 0;
    return state.block_count + files;
}

static whet_status allocate_on_device(void *device, size_t size, void **memory)
{
    if (fails(FAULT_DEVICE_MEMORY))
        return WH_FAIL(WHET_OUT_OF_MEMORY, "the device is out of memory");
    WH_TRY(state.real->allocate(device, size, memory));
    remember(*memory);
    return WHET_OK;
}

static void release_on_device(void *device, void *memory)
{
    forget(memory);
    state.real->release(device, memory);
}

void watch_device(whet_device *device)
{
    state.real = device->backend;
    state.watched = *device->backend;
    state.watched.allocate = allocate_on_device;
    state.watched.release = release_on_device;
    device->backend = &state.watched;
}
