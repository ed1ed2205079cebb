/* Pins a revision to its commit, and brings that commit's files into the cache, each one checked.
 */
#include "hub.h"

#include <string.h>
#include <unistd.h>

/* Bytes that fail their check are fetched once more, in case the fault was the line's. */
enum { MAX_DOWNLOADS = 2 };

/* For a file whose size the server does not give, so that an endless body ends. */
static const int64_t max_json_size = (int64_t)100 << 20;
static const int64_t max_weights_size = (int64_t)64 << 30;

static int probe_at_commit(repository *repo, const char *file, file_metadata *metadata)
{
    int status = probe_file(repo, file, metadata);
    if (status != EXIT_FAILED && repo->commit[0] && metadata->commit[0] &&
        strcmp(metadata->commit, repo->commit) != 0)
        return give_up(repo, "the server offers %s of commit %s, not of %s; try again", file,
                       metadata->commit, repo->commit);
    return status;
}

int resolve_revision(repository *repo, const char *file)
{
    file_metadata metadata;
    if (is_hex(repo->revision, SHA1_LENGTH)) {
        memcpy(repo->commit, repo->revision, sizeof repo->commit);
        repo->by_commit = true;
        return probe_at_commit(repo, file, &metadata);
    }
    TRY_EXIT(probe_file(repo, file, &metadata));
    if (!metadata.commit[0])
        return EXIT_DONE;
    memcpy(repo->commit, metadata.commit, sizeof repo->commit);
    repo->by_commit = true;
    /* A mirror may name commits, yet serve only branches. Its 404 must not pass for a missing file.
     */
    if (probe_at_commit(repo, file, &metadata) != EXIT_DONE)
        repo->by_commit = false;
    return EXIT_DONE;
}

static int receive_partial(repository *repo, const char *file, const file_metadata *metadata)
{
    bool is_json = strcmp(strrchr(file, '.'), ".json") == 0;
    transfer download = {.file = file,
                         .metadata = *metadata,
                         .descriptor = open_partial(repo),
                         .limit = is_json ? max_json_size : max_weights_size};
    if (download.descriptor < 0)
        return cannot_write(repo, repo->folder);
    int status = receive_file(repo, &download);
    if (status == EXIT_DONE && fsync(download.descriptor) != 0)
        status = cannot_write(repo, repo->folder);
    close(download.descriptor);
    return status;
}

static int download_to(repository *repo, const char *file, const file_metadata *metadata,
                       const char *path)
{
    for (int count = 1;; count++) {
        TRY_EXIT(receive_partial(repo, file, metadata));
        const char *flaw = find_flaw(repo->partial, file, metadata);
        if (!flaw)
            return move_into_place(repo, path);
        if (count == MAX_DOWNLOADS)
            return give_up(repo, "what came for %s %s; it was not kept", file, flaw);
        note("trying again: what came for %s %s", file, flaw);
    }
}

/* whet 0.1.0 kept files in the snapshot itself. One with the right hash saves a download. */
static bool adopt(repository *repo, const char *commit, const char *file,
                  const file_metadata *metadata, const char *blob)
{
    char path[PATH_MAX];
    char real[PATH_MAX];
    unlink(repo->partial);
    return realpath(snapshot_path(repo, commit, file, path), real) &&
           !find_flaw(real, file, metadata) && link(real, repo->partial) == 0 &&
           move_into_place(repo, blob) == EXIT_DONE;
}

static int fetch_blob(repository *repo, const char *file, const file_metadata *metadata)
{
    char blob[PATH_MAX];
    /* Python checks no hash, so a blob's name is no proof. */
    if (find_flaw(blob_path(repo, metadata->hash, blob), file, metadata) &&
        !adopt(repo, repo->commit, file, metadata, blob) &&
        !adopt(repo, ZERO_COMMIT, file, metadata, blob))
        TRY_EXIT(download_to(repo, file, metadata, blob));
    return link_into_snapshot(repo, file, metadata->hash);
}

int fetch_file(repository *repo, const char *file)
{
    file_metadata metadata;
    char path[PATH_MAX];
    TRY_EXIT(probe_at_commit(repo, file, &metadata));
    if (metadata.hash[0]) {
        int lock = take_lock(repo, metadata.hash);
        int status = fetch_blob(repo, file, &metadata);
        release_lock(lock);
        return status;
    }
    snapshot_path(repo, repo->commit, file, path);
    return repo->commit[0] && !find_flaw(path, file, &metadata)
               ? EXIT_DONE
               : download_to(repo, file, &metadata, path);
}
