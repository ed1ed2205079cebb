/* Decides which files a model on the Hugging Face hub needs, and whether the cache or the hub
 * supplies them. A model that is whole in the cache is used without a request. */
#include "hub.h"

#include <string.h>
#include <unistd.h>

#define CONFIG "config.json"
#define PROCESSOR "preprocessor_config.json"
#define WEIGHTS "model.safetensors"
#define SHARD_INDEX "model.safetensors.index.json"

/* What the cache holds of a revision, from worst to best. */
typedef enum cached {
    CACHED_NOTHING,
    CACHED_WITHOUT_PROCESSOR, /* and nothing says whether the repository has one */
    CACHED_WITHOUT_COMMIT,    /* under zeros */
    CACHED_WHOLE
} cached;

static json_t *load_json(const repository *repo, const char *commit, const char *file)
{
    char path[PATH_MAX];
    return json_load_file(snapshot_path(repo, commit, file, path), JSON_DECODE_INT_AS_REAL, NULL);
}

/* transformers keeps its preprocessing in a file of its own, which loading only the model leaves
 * behind. */
static bool wants_processor(const repository *repo, const char *commit)
{
    json_t *config = load_json(repo, commit, CONFIG);
    bool wanted = json_object_get(config, "model_type") && !json_object_get(config, "whet");
    json_decref(config);
    return wanted;
}

/* The index is a stranger's text, and each name in it becomes a path to write. */
static bool is_shard_name(const char *name)
{
    const char *ending = strrchr(name, '.');
    if (!ending || strcmp(ending, ".safetensors") != 0 || strlen(name) > MAX_FILE_NAME)
        return false;
    for (const char *at = name; *at; at++) {
        bool starts_part = at == name || at[-1] == '/';
        if ((starts_part && strchr("./", *at)) || *at == '\\' || (unsigned char)*at < ' ')
            return false;
    }
    return true;
}

/* Makes each shard's name a key of `shards`. */
static int list_shards(repository *repo, const char *commit, json_t *shards)
{
    json_t *index = load_json(repo, commit, SHARD_INDEX);
    json_t *map = json_object_get(index, "weight_map");
    int status = json_object_size(map) ? EXIT_DONE : give_up(repo, SHARD_INDEX " lists no shards");
    const char *tensor;
    const json_t *value;
    json_object_foreach (map, tensor, value) {
        const char *name = json_is_string(value) ? json_string_value(value) : "";
        if (!is_shard_name(name))
            status = give_up(repo,
                             SHARD_INDEX
                             " names '%s', which is no .safetensors file inside the repository",
                             name);
        else if (json_object_set_new(shards, name, json_null()) != 0)
            status = give_up(repo, "out of memory");
    }
    json_decref(index);
    return status;
}

/* Whether the name is there at all, even as a link to a blob that is gone. */
static bool has_entry(const repository *repo, const char *commit, const char *file)
{
    char path[PATH_MAX];
    char target[1];
    return access(snapshot_path(repo, commit, file, path), F_OK) == 0 ||
           readlink(path, target, sizeof target) > 0;
}

static bool has_file(const repository *repo, const char *commit, const char *file)
{
    char path[PATH_MAX];
    return is_intact(snapshot_path(repo, commit, file, path), file);
}

static bool has_weights(repository *repo, const char *commit)
{
    if (has_entry(repo, commit, WEIGHTS))
        return has_file(repo, commit, WEIGHTS);
    json_t *shards = json_object();
    bool whole =
        has_file(repo, commit, SHARD_INDEX) && list_shards(repo, commit, shards) == EXIT_DONE;
    const char *name;
    const json_t *unused;
    json_object_foreach (shards, name, unused)
        whole = whole && has_file(repo, commit, name);
    json_decref(shards);
    return whole;
}

static cached inspect_snapshot(repository *repo, const char *commit)
{
    if (!has_file(repo, commit, CONFIG) || !has_weights(repo, commit))
        return CACHED_NOTHING;
    bool wanted = wants_processor(repo, commit);
    if (wanted && has_entry(repo, commit, PROCESSOR) && !has_file(repo, commit, PROCESSOR))
        return CACHED_NOTHING;
    if (strcmp(commit, ZERO_COMMIT) == 0)
        return CACHED_WITHOUT_COMMIT;
    /* Only whet writes the snapshots that have no commit, and it asks for the file first. */
    return !wanted || !commit[0] || has_entry(repo, commit, PROCESSOR) ||
                   is_known_absent(repo, commit, PROCESSOR)
               ? CACHED_WHOLE
               : CACHED_WITHOUT_PROCESSOR;
}

/* Finds the best of the snapshots that stand for the revision. */
static cached inspect_cache(repository *repo, char *commit)
{
    char ref[SHA1_LENGTH + 1];
    const char *candidates[] = {is_hex(repo->revision, SHA1_LENGTH) ? repo->revision : NULL,
                                read_ref(repo, ref) ? ref : NULL,
                                has_unversioned_copy(repo) ? "" : NULL};
    cached best = CACHED_NOTHING;
    for (size_t i = 0; i < COUNT(candidates) && best != CACHED_WHOLE; i++) {
        cached found = candidates[i] ? inspect_snapshot(repo, candidates[i]) : CACHED_NOTHING;
        if (found > best) {
            best = found;
            snprintf(commit, SHA1_LENGTH + 1, "%.*s", SHA1_LENGTH, candidates[i]);
        }
    }
    return best;
}

static int require(repository *repo, int status, const char *file)
{
    return status == ABSENT ? give_up(repo,
                                      "the hub has no %s for it; check the name, and that the "
                                      "model has safetensors weights",
                                      file)
                            : status;
}

static int fetch_shards(repository *repo)
{
    TRY_EXIT(require(repo, fetch_file(repo, SHARD_INDEX), WEIGHTS));
    TRY_EXIT(record_absence(repo, WEIGHTS));
    json_t *shards = json_object();
    int status = list_shards(repo, repo->commit, shards);
    const char *name;
    const json_t *unused;
    json_object_foreach (shards, name, unused) {
        if (status == EXIT_DONE)
            status = fetch_file(repo, name);
        if (status == ABSENT)
            status = give_up(repo, SHARD_INDEX " names %s, which the hub does not have", name);
    }
    json_decref(shards);
    return status;
}

/* The ref moves last, so that it never names a snapshot that is not whole. */
static int fetch_snapshot(repository *repo)
{
    TRY_EXIT(open_snapshot(repo));
    TRY_EXIT(require(repo, fetch_file(repo, CONFIG), CONFIG));
    if (wants_processor(repo, repo->commit)) {
        int status = fetch_file(repo, PROCESSOR);
        TRY_EXIT(status == ABSENT ? record_absence(repo, PROCESSOR) : status);
    }
    int status = fetch_file(repo, WEIGHTS);
    TRY_EXIT(status == ABSENT ? fetch_shards(repo) : status);
    return publish_snapshot(repo);
}

static int download(repository *repo)
{
    TRY_EXIT(read_token(repo));
    repo->curl = curl_easy_init();
    if (!repo->curl)
        return give_up(repo, "cannot start libcurl");
    TRY_EXIT(require(repo, resolve_revision(repo, CONFIG), CONFIG));
    note("downloading %s", repo->id);
    int lock = begin_writing(repo);
    /* Another whet may have done the work while this one waited. */
    char commit[SHA1_LENGTH + 1];
    bool is_done = inspect_cache(repo, commit) == CACHED_WHOLE && !strcmp(commit, repo->commit);
    int status = is_done ? EXIT_DONE : fetch_snapshot(repo);
    end_writing(repo, lock);
    return status;
}

/* Sets `commit` to that of the snapshot to use. */
static int find_or_download(repository *repo, const char *name, char *commit)
{
    cached found = inspect_cache(repo, commit);
    if (found == CACHED_WHOLE)
        return EXIT_DONE;
    if (found == CACHED_NOTHING && repo->offline)
        return failure("hf:%s is not in the cache (%s), or not whole there, and %s is set", name,
                       repo->folder, repo->offline);
    repo->has_fallback = found != CACHED_NOTHING;
    if (!repo->offline && download(repo) == EXIT_DONE) {
        memcpy(commit, repo->commit, sizeof repo->commit);
        return EXIT_DONE;
    }
    if (found == CACHED_NOTHING || (found == CACHED_WITHOUT_PROCESSOR && repo->reached))
        return failure("cannot download hf:%s: %s", name, repo->problem);
    if (found == CACHED_WITHOUT_PROCESSOR)
        failure("warning: the cache has no " PROCESSOR " for hf:%s. If the hub has one, images are "
                "not prepared as the model expects; run 'whet download hf:%s' when online",
                name, name);
    else if (repo->offline)
        note("the cache's copy of hf:%s is of an unknown commit; whet checks it when online", name);
    else
        failure("warning: using the cache's copy of hf:%s, whose commit is unknown and cannot be "
                "checked now: %s",
                name, repo->problem);
    return EXIT_DONE;
}

int fetch_from_hub(const char *name, char **directory)
{
    repository repo = {0};
    char commit[SHA1_LENGTH + 1] = "";
    char path[PATH_MAX];
    TRY_EXIT(read_settings(&repo, name));
    int status = find_or_download(&repo, name, commit);
    curl_easy_cleanup(repo.curl);
    TRY_EXIT(status);
    *directory = strdup(snapshot_path(&repo, commit, "", path));
    return *directory ? EXIT_DONE : failure("out of memory");
}

int command_download(job *work)
{
    const char *source = work->given.operands[0];
    char *directory = NULL;
    TRY_EXIT(fetch_from_hub(strncmp(source, "hf:", 3) == 0 ? source + 3 : source, &directory));
    if (work->given.json) {
        print_json(json_pack("{so}", "directory", json_path(directory)));
    } else {
        print_plain(directory);
        putchar('\n');
    }
    free(directory);
    return EXIT_DONE;
}
