/* Tells a model's file from a part of it, from other bytes, and from a proxy's web page. */
#include "hub.h"

#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* safetensors' own limit. */
enum { MAX_HEADER_SIZE = 100 * 1000 * 1000 };

static const size_t json_flags = JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;

static bool has_hash(FILE *stream, int64_t size, const char *hash)
{
    unsigned char bytes[1 << 16];
    bool is_lfs = strlen(hash) == SHA256_LENGTH;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = context && EVP_DigestInit_ex(context, is_lfs ? EVP_sha256() : EVP_sha1(), NULL);
    /* git hashes a blob after its type, its size and a zero byte. */
    int length = snprintf((char *)bytes, sizeof bytes, "blob %lld", (long long)size);
    ok = ok && (is_lfs || EVP_DigestUpdate(context, bytes, (size_t)length + 1));
    rewind(stream);
    for (size_t count; ok && (count = fread(bytes, 1, sizeof bytes, stream)) > 0;)
        ok = EVP_DigestUpdate(context, bytes, count);
    ok = ok && EVP_DigestFinal_ex(context, bytes, NULL);
    EVP_MD_CTX_free(context);
    for (size_t i = 0; ok && hash[2 * i]; i++) {
        char digits[3];
        snprintf(digits, sizeof digits, "%02x", bytes[i]);
        ok = memcmp(digits, hash + 2 * i, 2) == 0;
    }
    return ok;
}

static bool is_json_object(FILE *stream)
{
    json_t *json = json_loadf(stream, json_flags, NULL);
    bool is_object = json_is_object(json);
    json_decref(json);
    return is_object;
}

/* Whether it has a header, and all the bytes that the header describes. */
static bool is_whole_safetensors(FILE *stream, int64_t size)
{
    unsigned char start[8];
    uint64_t length = 0;
    if (fread(start, 1, sizeof start, stream) != sizeof start)
        return false;
    for (size_t i = 0; i < sizeof start; i++)
        length |= (uint64_t)start[i] << 8 * i;
    if (length > MAX_HEADER_SIZE)
        return false;
    json_t *header = json_loadf(stream, json_flags | JSON_DISABLE_EOF_CHECK, NULL);
    double room = (double)size - (double)(sizeof start + length);
    bool whole = json_is_object(header) && room >= 0;
    const char *name;
    const json_t *tensor;
    json_object_foreach (header, name, tensor)
        whole &=
            json_number_value(json_array_get(json_object_get(tensor, "data_offsets"), 1)) <= room;
    json_decref(header);
    return whole;
}

static bool is_web_page(FILE *stream)
{
    char start[256] = "";
    rewind(stream);
    size_t count = fread(start, 1, sizeof start - 1, stream);
    /* The length that opens a safetensors file may start with any byte, but it holds zeros. */
    return strlen(start) == count && start[strspn(start, " \t\r\n\xef\xbb\xbf")] == '<';
}

static const char *flaw_in_format(FILE *stream, int64_t size, const char *file)
{
    const char *ending = strrchr(file, '.');
    rewind(stream);
    if (ending && strcmp(ending, ".json") == 0)
        return is_json_object(stream) ? NULL : "is not a JSON object";
    return is_whole_safetensors(stream, size) ? NULL : "is not a whole safetensors file";
}

const char *find_flaw(const char *path, const char *file, const file_metadata *expected)
{
    struct stat about;
    FILE *stream = stat(path, &about) == 0 && S_ISREG(about.st_mode) ? fopen(path, "rb") : NULL;
    if (!stream)
        return "cannot be read";
    const char *flaw = NULL;
    if (is_web_page(stream))
        flaw = "is a web page (HTML), as a proxy or a network's login page sends";
    else if (expected->size >= 0 && about.st_size != expected->size)
        flaw = "does not have the size that the hub gives";
    else if (!expected->hash[0])
        flaw = flaw_in_format(stream, about.st_size, file);
    else if (!has_hash(stream, about.st_size, expected->hash))
        flaw = "does not have the hash that the hub gives";
    fclose(stream);
    return flaw;
}

bool is_intact(const char *path, const char *file)
{
    file_metadata expected = {.size = -1};
    if (!find_flaw(path, file, &expected))
        return true;
    /* A file that is malformed on the hub too is not mended by another download. */
    char target[PATH_MAX] = "";
    const char *slash = readlink(path, target, sizeof target - 1) > 0 ? strrchr(target, '/') : NULL;
    if (!slash || !(is_hex(slash + 1, SHA1_LENGTH) || is_hex(slash + 1, SHA256_LENGTH)))
        return false;
    snprintf(expected.hash, sizeof expected.hash, "%s", slash + 1);
    return !find_flaw(path, file, &expected);
}
