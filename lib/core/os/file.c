/* Files and directories, by the calls of POSIX. */
#include "core/os/file.h"

#include "core/memory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define PARTIAL_ENDING ".part"

#define IO_FAILURE(verb, path) \
    WH_FAIL(WHET_IO_ERROR, "cannot %s %s: %s", verb, path, strerror(errno))

whet_status wh_input_open(wh_input *input, const char *path, size_t limit)
{
    struct stat about;
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    *input = (wh_input){.file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), .path = path};
    if (input->file < 0)
        return IO_FAILURE("open", path);
    if (fstat(input->file, &about) != 0)
        return IO_FAILURE("read", path);
    if (!S_ISREG(about.st_mode))
        return WH_FAIL(WHET_IO_ERROR, "cannot read %s: it is not a regular file", path);
    input->size = (size_t)about.st_size;
    if (input->size > limit)
        return WH_FAIL(WHET_BAD_FILE, "%s has %zu bytes, over the limit of %zu", path, input->size,
                       limit);
    return WHET_OK;
}

whet_status wh_input_read_up_to(const wh_input *input, size_t offset, void *data, size_t size,
                                size_t *done)
{
    for (*done = 0; *done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(input->file, (char *)data + *done, size - *done, (off_t)(offset + *done)));
        if (got < 0)
            return IO_FAILURE("read", input->path);
        if (got == 0)
            break;
        *done += (size_t)got;
    }
    return WHET_OK;
}

whet_status wh_input_read(const wh_input *input, size_t offset, void *data, size_t size)
{
    size_t done;
    WH_TRY(wh_input_read_up_to(input, offset, data, size, &done));
    return done == size ? WHET_OK
                        : WH_FAIL(WHET_IO_ERROR, "cannot read %s: it has shrunk", input->path);
}

void wh_input_close(const wh_input *input)
{
    if (input->file >= 0)
        close(input->file);
}

static whet_status read_whole(const wh_input *input, wh_start_check check, char **data)
{
    *data = wh_allocate_aligned(input->size + 1);
    if (!*data)
        return WHET_OUT_OF_MEMORY;
    size_t start = check && input->size > 2 * WH_FILE_START ? WH_FILE_START : 0;
    if (start) {
        WH_TRY(wh_input_read(input, 0, *data, start));
        WH_TRY(wh_in_context(check(*data, input->size), input->path));
    }
    (*data)[input->size] = '\0';
    return wh_input_read(input, start, *data + start, input->size - start);
}

whet_status wh_file_read(const char *path, size_t limit, char **data, size_t *size)
{
    return wh_file_read_checked(path, limit, NULL, data, size);
}

whet_status wh_file_read_checked(const char *path, size_t limit, wh_start_check check, char **data,
                                 size_t *size)
{
    wh_input input;
    *data = NULL;
    whet_status status = wh_input_open(&input, path, limit);
    if (status == WHET_OK)
        status = read_whole(&input, check, data);
    wh_input_close(&input);
    *size = status == WHET_OK ? input.size : 0;
    if (status != WHET_OK) {
        free(*data);
        *data = NULL;
    }
    return status;
}

bool wh_is_file(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode);
}

bool wh_is_directory(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool wh_is_same_file(const char *path, const char *other)
{
    struct stat first;
    struct stat second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool wh_resolve_path(const char *path, char resolved[PATH_MAX])
{
    return realpath(path, resolved) != NULL;
}

const char *wh_last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool wh_has_ending(const char *name, const char *ending)
{
    return strlen(name) >= strlen(ending) &&
           strcasecmp(name + strlen(name) - strlen(ending), ending) == 0;
}

whet_status wh_visit_directory(const char *path, wh_entry_visitor visit, void *user)
{
    DIR *directory = opendir(path);
    if (!directory)
        return IO_FAILURE("read the directory", path);
    whet_status status = WHET_OK;
    while (status == WHET_OK) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (entry)
            status = visit(user, entry->d_name, entry->d_type == DT_REG);
        else if (errno)
            status = IO_FAILURE("read the directory", path);
        else
            break;
    }
    closedir(directory);
    return status;
}

whet_status wh_check_writable(const char *directory)
{
    return access(directory, W_OK) == 0 ? WHET_OK : IO_FAILURE("write in", directory);
}

whet_status wh_make_directories(const char *path)
{
    char *partial = wh_format("%s/", path);
    if (!partial)
        return WHET_OUT_OF_MEMORY;
    whet_status status = WHET_OK;
    for (char *slash = partial; status == WHET_OK && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(partial, 0777) != 0 && !wh_is_directory(partial))
            status = IO_FAILURE("make the directory", partial);
        *slash = '/';
    }
    free(partial);
    return status;
}

whet_status wh_lock_directory(wh_directory_lock *lock, const char *path)
{
    lock->file = open(path, O_RDONLY | O_CLOEXEC | O_DIRECTORY);
    if (lock->file < 0)
        return IO_FAILURE("open", path);
    /* Some network file systems have no locks, and must still be usable. */
    lock->held = flock(lock->file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
    if (!lock->held)
        close(lock->file);
    return WHET_OK;
}

void wh_unlock_directory(wh_directory_lock *lock)
{
    if (!lock->held)
        return;
    /* Closing alone would leave the lock with a child that was forked meanwhile. */
    flock(lock->file, LOCK_UN);
    close(lock->file);
    lock->held = false;
}

whet_status wh_remove_file(const char *path)
{
    return unlink(path) == 0 || errno == ENOENT ? WHET_OK : IO_FAILURE("remove", path);
}

whet_status wh_output_open(wh_output *output, const char *path)
{
    static atomic_uint opened;
    output->path = wh_format("%s", path);
    output->temporary =
        wh_format("%s.%ld-%u" PARTIAL_ENDING, path, (long)getpid(), atomic_fetch_add(&opened, 1));
    if (!output->path || !output->temporary)
        return WHET_OUT_OF_MEMORY;
    output->stream = fopen(output->temporary, "wbe");
    return output->stream ? WHET_OK : IO_FAILURE("write", path);
}

whet_status wh_output_write(wh_output *output, const void *data, size_t size)
{
    return fwrite(data, 1, size, output->stream) == size ? WHET_OK
                                                         : IO_FAILURE("write", output->path);
}

whet_status wh_output_sync(wh_output *output)
{
    /* A failed write of text may have shown only in the stream's state. */
    if (ferror(output->stream) || fflush(output->stream) != 0 || fsync(fileno(output->stream)) != 0)
        return IO_FAILURE("write", output->path);
    return WHET_OK;
}

whet_status wh_output_close(wh_output *output, whet_status status)
{
    if (output->stream) {
        if (status == WHET_OK)
            status = wh_output_sync(output);
        if (fclose(output->stream) != 0 && status == WHET_OK)
            status = IO_FAILURE("write", output->path);
        if (status == WHET_OK && rename(output->temporary, output->path) != 0)
            status = IO_FAILURE("write", output->path);
        if (status != WHET_OK)
            unlink(output->temporary);
    }
    free(output->path);
    free(output->temporary);
    *output = (wh_output){0};
    return status;
}

void wh_remove_partial_outputs(const char *directory, const char *const *names, size_t count)
{
    DIR *listing = opendir(directory);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        for (size_t i = 0; i < count; i++)
            if (strncmp(entry->d_name, names[i], strlen(names[i])) == 0 &&
                wh_has_ending(entry->d_name, PARTIAL_ENDING))
                unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

whet_status wh_file_write(const char *path, const void *header, size_t header_size,
                          const void *body, size_t body_size)
{
    wh_output output = {0};
    whet_status status = wh_output_open(&output, path);
    if (status == WHET_OK)
        status = wh_output_write(&output, header, header_size);
    if (status == WHET_OK)
        status = wh_output_write(&output, body, body_size);
    return wh_output_close(&output, status);
}
