/* Files and directories. A file is written so that a crash leaves the old one or the new one. */
#ifndef WH_CORE_OS_FILE_H
#define WH_CORE_OS_FILE_H

#include "core/error.h"

#include <limits.h>
#include <stdio.h>

/* Reads a regular file of at most `limit` bytes. The caller frees `data`, which a NUL follows. */
whet_status wh_file_read(const char *path, size_t limit, char **data, size_t *size);

/* Judges a file of `size` bytes, of which only the first WH_FILE_START may be looked at. */
typedef whet_status (*wh_start_check)(const void *start, size_t size);
#define WH_FILE_START ((size_t)17 << 20)

/* The same, but the rest of a large file is not read unless its start passes. */
whet_status wh_file_read_checked(const char *path, size_t limit, wh_start_check check, char **data,
                                 size_t *size);

/* A regular file that is open for reading. Close it even if opening failed. */
typedef struct wh_input {
    int file;
    const char *path;
    size_t size;
} wh_input;

whet_status wh_input_open(wh_input *input, const char *path, size_t limit);
whet_status wh_input_read(const wh_input *input, size_t offset, void *data, size_t size);
/* The same, but stops without an error at the file's end. `done` counts the bytes read. */
whet_status wh_input_read_up_to(const wh_input *input, size_t offset, void *data, size_t size,
                                size_t *done);
void wh_input_close(const wh_input *input);

bool wh_is_file(const char *path);
bool wh_is_directory(const char *path);
/* Through symbolic and hard links too. False if either is missing. */
bool wh_is_same_file(const char *path, const char *other);

/* The absolute path without symbolic links. False, with errno set, if there is no such file. */
bool wh_resolve_path(const char *path, char resolved[PATH_MAX]);

/* The name after a path's last slash. */
const char *wh_last_part(const char *path);
/* In any case. */
bool wh_has_ending(const char *name, const char *ending);

/* Called with each name in a directory, "." and ".." too, in no order. `known_file` is set where
 * the listing itself shows a regular file, which spares a look-up. A failure ends the listing. */
typedef whet_status (*wh_entry_visitor)(void *user, const char *name, bool known_file);
whet_status wh_visit_directory(const char *path, wh_entry_visitor visit, void *user);

/* An error unless files may be made in the directory. */
whet_status wh_check_writable(const char *directory);

/* Makes a directory and any missing parents. */
whet_status wh_make_directories(const char *path);

/* Keeps other processes, and other callers in this one, from locking a directory too. Zero it to
 * start. A process that dies lets go. */
typedef struct wh_directory_lock {
    bool held;
    int file;
} wh_directory_lock;

/* `held` stays false if another has the lock. */
whet_status wh_lock_directory(wh_directory_lock *lock, const char *path);
void wh_unlock_directory(wh_directory_lock *lock);

/* A file that is not there counts as removed. */
whet_status wh_remove_file(const char *path);

/* A file being written under a temporary name beside its target. Zero it to start. */
typedef struct wh_output {
    FILE *stream;
    char *path;
    char *temporary;
} wh_output;

whet_status wh_output_open(wh_output *output, const char *path);
whet_status wh_output_write(wh_output *output, const void *data, size_t size);

/* Brings the contents to the disk. Syncing several files first lets them be renamed together. */
whet_status wh_output_sync(wh_output *output);

/* Renames the file into place if `status` is OK, else removes it. Returns the final status. */
whet_status wh_output_close(wh_output *output, whet_status status);

/* Removes the temporary files that a killed process left in a directory while it was writing any
 * of these names. A failure only leaves them there. */
void wh_remove_partial_outputs(const char *directory, const char *const *names, size_t count);

/* Writes a header and a body as one file, in the way above. */
whet_status wh_file_write(const char *path, const void *header, size_t header_size,
                          const void *body, size_t body_size);

#endif
