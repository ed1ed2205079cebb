/* The layout of huggingface_hub's cache. Under models--OWNER--NAME/:
 *
 *   blobs/HASH              a file's bytes
 *   snapshots/COMMIT/FILE   a relative link to its blob, or the file itself
 *   .no_exist/COMMIT/FILE   empty: the commit has no such file
 *   refs/REVISION           a commit, with no line break
 *
 * A plain file server names no commit, and one that was made up would mislead Python. Its files go
 * to unversioned/REVISION/, which only whet reads. */
#include "hub.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* In an unversioned snapshot, where nothing else says that the files belong together. */
static const char complete_marker[] = ".complete";

char *snapshot_path(const repository *repo, const char *commit, const char *file, char *path)
{
    char name[MAX_NAME + 1];
    snprintf(name, sizeof name, "%s", commit[0] ? commit : repo->revision);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '@';
    return make_path(path, "%s/%s/%s%s%s", repo->folder, commit[0] ? "snapshots" : "unversioned",
                     name, file[0] ? "/" : "", file);
}

char *blob_path(const repository *repo, const char *hash, char *path)
{
    return make_path(path, "%s/blobs/%s", repo->folder, hash);
}

static char *ref_path(const repository *repo, char *path)
{
    return make_path(path, "%s/refs/%s", repo->folder, repo->revision);
}

static char *absence_path(const repository *repo, const char *commit, const char *file, char *path)
{
    return make_path(path, "%s/.no_exist/%s/%s", repo->folder, commit, file);
}

bool read_ref(const repository *repo, char *commit)
{
    char path[PATH_MAX];
    char line[SHA1_LENGTH + 2] = "";
    FILE *stream = fopen(ref_path(repo, path), "r");
    if (!stream)
        return false;
    bool found = fgets(line, sizeof line, stream);
    fclose(stream);
    line[strcspn(line, "\r\n")] = '\0';
    if (!found || !is_hex(line, SHA1_LENGTH))
        return false;
    memcpy(commit, line, SHA1_LENGTH + 1);
    return true;
}

bool has_unversioned_copy(const repository *repo)
{
    char path[PATH_MAX];
    return access(snapshot_path(repo, "", complete_marker, path), F_OK) == 0;
}

bool is_known_absent(const repository *repo, const char *commit, const char *file)
{
    char path[PATH_MAX];
    return commit[0] && access(absence_path(repo, commit, file, path), F_OK) == 0;
}

int cannot_write(repository *repo, const char *path)
{
    return give_up(repo, "cannot write %s: %s; set HF_HOME to keep downloads elsewhere", path,
                   strerror(errno));
}

bool make_parents(const char *path)
{
    char parent[PATH_MAX];
    make_path(parent, "%s", path);
    for (char *slash = parent; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(parent, 0777) != 0 && errno != EEXIST)
            return false;
    }
    return true;
}

int move_into_place(repository *repo, const char *path)
{
    return make_parents(path) && rename(repo->partial, path) == 0 ? EXIT_DONE
                                                                  : cannot_write(repo, path);
}

int open_partial(const repository *repo)
{
    unlink(repo->partial);
    return open(repo->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

static int write_text(repository *repo, const char *path, const char *text)
{
    int descriptor = open_partial(repo);
    bool written = descriptor >= 0 && dprintf(descriptor, "%s", text) >= 0 && !fsync(descriptor);
    int status = written ? EXIT_DONE : cannot_write(repo, path);
    if (descriptor >= 0)
        close(descriptor);
    return written ? move_into_place(repo, path) : status;
}

int link_into_snapshot(repository *repo, const char *file, const char *hash)
{
    char path[PATH_MAX];
    char target[PATH_MAX];
    char *end = stpcpy(target, "../../");
    for (const char *slash = file; (slash = strchr(slash, '/')); slash++)
        end = stpcpy(end, "../");
    stpcpy(stpcpy(end, "blobs/"), hash);
    snapshot_path(repo, repo->commit, file, path);
    unlink(repo->partial);
    if (symlink(target, repo->partial) == 0)
        return move_into_place(repo, path);
    /* On a file system without links, Python too keeps the file itself in the snapshot. */
    bool has_no_links = errno == EPERM || errno == ENOTSUP || errno == ENOSYS;
    return has_no_links && make_parents(path) && rename(blob_path(repo, hash, target), path) == 0
               ? EXIT_DONE
               : cannot_write(repo, path);
}

int record_absence(repository *repo, const char *file)
{
    char path[PATH_MAX];
    if (repo->commit[0])
        return write_text(repo, absence_path(repo, repo->commit, file, path), "");
    return unlink(snapshot_path(repo, "", file, path)) == 0 || errno == ENOENT
               ? EXIT_DONE
               : cannot_write(repo, path);
}

int open_snapshot(repository *repo)
{
    char path[PATH_MAX];
    /* Python calls a repository without this folder corrupted. */
    if (!make_parents(make_path(path, "%s/snapshots/", repo->folder)))
        return cannot_write(repo, repo->folder);
    return repo->commit[0] ? EXIT_DONE : record_absence(repo, complete_marker);
}

int publish_snapshot(repository *repo)
{
    char path[PATH_MAX];
    char old[SHA1_LENGTH + 1];
    if (repo->commit[0] && strcmp(repo->commit, repo->revision) != 0)
        return write_text(repo, ref_path(repo, path), repo->commit);
    if (!repo->commit[0])
        TRY_EXIT(write_text(repo, snapshot_path(repo, "", complete_marker, path), ""));
    if (read_ref(repo, old) && strcmp(old, ZERO_COMMIT) == 0)
        unlink(ref_path(repo, path));
    return EXIT_DONE;
}
