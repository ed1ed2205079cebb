"""`whet download` against a mock of the hub, with huggingface_hub as the judge of the cache."""

import json
import os
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import huggingface_hub as judge
import numpy as np
import pytest
from binding import BUILD
from hub_mock import PAGE, Hub, Reply, hash_of
from huggingface_hub.utils import WeakFileLock
from safetensors.numpy import save

CONFIG = "config.json"
PROCESSOR = "preprocessor_config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
ZEROS = "0" * 40
FIXTURE = Path(__file__).parents[1] / "fixtures/v1/resnet"


def weights(value):
    return save({"w": np.full(5000, value, np.float32)})


def model(version=1):
    return {
        CONFIG: json.dumps({"model_type": "vit", "version": version}).encode(),
        PROCESSOR: json.dumps({"size": version}).encode(),
        WEIGHTS: weights(version),
    }


def without(files, name):
    return {key: value for key, value in files.items() if key != name}


def sharded(*names):
    index = {"weight_map": {f"t{i}": name for i, name in enumerate(names * 2)}}
    return without(model(), WEIGHTS) | {INDEX: json.dumps(index).encode()}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def cut(count, **more):
    return lambda reply: replace(reply, cut=count, **more)


def status(code, **headers):
    return lambda _: Reply(code, {key.replace("_", "-"): value for key, value in headers.items()})


class User:
    """Someone with a home of their own, who uses both whet and Python."""

    def __init__(self, hub, home):
        self.hub = hub
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--me--net"
        self.errors = ""

    def start(self, name="me/net", command="download", **settings):
        kept = ("PATH", "LD_LIBRARY_PATH", "ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS")
        env = {key: os.environ[key] for key in kept if key in os.environ}
        env |= {"HOME": str(self.home), "HF_ENDPOINT": self.hub.url} | settings
        return subprocess.Popen(
            [(BUILD / "cli/whet").absolute(), command, "hf:" + name],
            env=env,
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A job in the background inherits an ignored SIGINT, and nohup an ignored SIGHUP.
            preexec_fn=lambda: [signal.signal(s, signal.SIG_DFL) for s in SIGNALS],
        )

    def finish(self, process, expected=0):
        output, self.errors = process.communicate(timeout=30)
        assert process.returncode == expected, self.errors
        return output

    def download(self, *arguments, **settings):
        directory = Path(self.finish(self.start(*arguments, **settings)).strip())
        assert not self.partial_files()
        return directory

    def fail(self, cause, *arguments, **settings):
        assert self.finish(self.start(*arguments, **settings), 1) == ""
        assert cause in self.errors.splitlines()[-1]
        assert not self.partial_files()

    def partial_files(self):
        return [*self.home.rglob("*.part"), *self.home.rglob("*.incomplete")]

    def python(self, name, **options):
        options |= {"cache_dir": self.cache, "endpoint": self.hub.url, "token": False}
        return Path(judge.hf_hub_download("me/net", name, **options))

    def write(self, path, data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def fill_as_release_0_1_0(self, files, commit):
        for name, data in files.items():
            self.write(self.folder / "snapshots" / commit / name, data)
        self.write(self.folder / "refs/main", commit.encode())

    def ref(self):
        return (self.folder / "refs/main").read_text()


SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


@pytest.fixture
def hub():
    hub = Hub()
    hub.push(model())
    yield hub
    hub.close()


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)


def test_the_cache_is_the_one_that_python_makes(hub, user, tmp_path_factory):
    other = User(hub, tmp_path_factory.mktemp("python"))
    for name in model():
        other.python(name)

    def describe(folder):
        links = (path for path in folder.rglob("*") if path.is_symlink())
        return contents(folder), {path.name: os.readlink(path) for path in links}

    assert user.download() == user.folder / "snapshots" / hub.refs["main"]
    assert describe(user.folder) == describe(other.folder)
    assert not judge.scan_cache_dir(user.cache).warnings
    for name, data in model().items():
        assert user.python(name, local_files_only=True).read_bytes() == data
    hub.requests.clear()
    assert contents(other.download()) == contents(other.download(HF_HUB_OFFLINE="1")) == model()
    assert not hub.requests


def test_a_real_model_opens_through_its_links(hub, user):
    hub.push(contents(FIXTURE))
    assert "2 classes: dark; light" in user.finish(user.start(command="info"))


def test_a_push_during_the_download_mixes_nothing(hub, user):
    first = hub.refs["main"]
    hub.faults["HEAD", CONFIG] = [lambda reply: hub.push(model(2)) and reply]
    assert contents(user.download()) == model()
    assert user.ref() == first != hub.refs["main"]


def test_a_part_of_an_older_commit_is_not_used(hub, user):
    user.python(CONFIG)
    hub.push(model(2))
    assert contents(user.download()) == model(2)


def test_a_mirror_that_serves_only_branches(hub, user):
    hub.takes_commits = False
    hub.faults["GET", CONFIG] = [lambda reply: hub.push(model(2)) and reply]
    user.fail("offers preprocessor_config.json of commit")
    assert contents(user.download()) == model(2)


def test_a_pull_request_and_a_commit_are_revisions(hub, user):
    commit = hub.push(model(2), "refs/pr/3")
    assert contents(user.download("me/net@refs/pr/3")) == model(2)
    found = user.python(WEIGHTS, revision="refs/pr/3", local_files_only=True)
    assert found.parent == user.download("me/net@" + commit, HF_HUB_OFFLINE="1")
    assert contents(user.download("me/net@" + hub.refs["main"])) == model()
    assert list(contents(user.folder / "refs")) == ["refs/pr/3"]
    user.fail("no revision 'v9'", "me/net@v9")
    for name in ("me/net@refs/../../x", "me/net@/x", "me/net@", "me/net/x", "me--a/net"):
        user.finish(user.start(name), 2)


def test_a_missing_processor_is_remembered_for_both(hub, user, tmp_path_factory):
    hub.push(without(model(), PROCESSOR))
    directory = user.download()
    assert judge.try_to_load_from_cache("me/net", PROCESSOR, user.cache) is judge._CACHED_NO_EXIST
    other = User(hub, tmp_path_factory.mktemp("python"))
    other.python(CONFIG)
    other.python(WEIGHTS)
    other.download(HF_HUB_OFFLINE="1")
    assert "warning: the cache has no " + PROCESSOR in other.errors
    with pytest.raises(judge.errors.EntryNotFoundError):
        other.python(PROCESSOR)
    hub.requests.clear()
    assert user.download(HF_HUB_OFFLINE="1") == user.download() == directory
    other.download()
    assert not (hub.requests or user.errors or other.errors)


def test_a_processor_that_python_left_behind_is_fetched_or_else_it_fails(hub, user):
    user.python(CONFIG)
    user.python(WEIGHTS)
    hub.faults["HEAD", PROCESSOR] = [status(400)]
    user.fail("HTTP 400")
    assert contents(user.download()) == model()
    assert len(hub.downloads(WEIGHTS)) == 1


def test_zeros_serve_offline_and_are_repaired_online(hub, user):
    user.fill_as_release_0_1_0(model(), ZEROS)
    assert user.download(HF_HUB_OFFLINE="1").name == ZEROS
    hub.faults["HEAD", CONFIG] = [lambda _: Reply(0)]
    assert user.download().name == ZEROS
    assert "warning" in user.errors
    assert contents(user.download()) == model()
    assert user.ref() == hub.refs["main"]
    assert not hub.downloads(WEIGHTS)
    assert user.python(WEIGHTS, local_files_only=True).parent.name == hub.refs["main"]


@pytest.mark.parametrize("damage", [PAGE, weights(1)[:-1]], ids=["page", "truncated"])
def test_a_damaged_file_in_the_cache_is_replaced(hub, user, damage):
    user.fill_as_release_0_1_0(model() | {WEIGHTS: damage}, hub.refs["main"])
    user.write(user.folder / "blobs" / hash_of(WEIGHTS, weights(1)), weights(2))
    user.fail("not in the cache", HF_HUB_OFFLINE="1")
    assert contents(user.download()) == model()


def test_a_plain_file_server_leaves_python_s_refs_alone(hub, user):
    commit = user.python(CONFIG).parent.name
    hub.is_plain = True
    hub.push(model(2))
    hub.faults["HEAD", CONFIG] = [status(501)]
    directory = user.download()
    assert contents(directory) == model(2)
    assert user.download(HF_HUB_OFFLINE="1") == directory
    assert user.ref() == commit


@pytest.mark.parametrize(
    "name, spoil, cause",
    [
        (CONFIG, lambda _: PAGE, "web page"),
        (WEIGHTS, lambda _: PAGE, "web page"),
        (CONFIG, lambda data: data.replace(b"1", b"2"), "hash"),
        (WEIGHTS, lambda _: weights(2), "hash"),
        (WEIGHTS, lambda data: data[:-1], "size"),
        (WEIGHTS, lambda data: data * 100, "size"),
    ],
)
def test_wrong_bytes_are_never_kept(hub, user, name, spoil, cause):
    spoilt = spoil(model()[name])
    hub.faults["GET", name] = [lambda reply: replace(reply, body=spoilt)] * 3
    user.fail(cause)
    assert set(contents(user.folder).values()) <= set(without(model(), name).values())
    assert contents(user.download()) == model()


@pytest.mark.parametrize(
    "name, data, cause",
    [
        (CONFIG, PAGE, "web page"),
        (PROCESSOR, b"Forbidden", "not a JSON object"),
        (WEIGHTS, weights(1)[:-1], "not a whole safetensors file"),
    ],
    ids=["page", "text", "truncated"],
)
def test_without_a_hash_the_format_is_checked(hub, user, name, data, cause):
    hub.is_plain = True
    hub.push(model() | {name: data})
    user.fail(cause)
    assert data not in contents(user.folder).values()
    user.fail("not in the cache", HF_HUB_OFFLINE="1")


def test_a_broken_download_goes_on_where_it_was(hub, user):
    faults = [cut(1000), cut(1000, has_length=False), cut(1000, stall=True), *[cut(1000)] * 4]
    hub.faults["GET", WEIGHTS] = faults
    assert contents(user.download(HF_HUB_DOWNLOAD_TIMEOUT="0.9")) == model()
    ranges = [request.headers["Range"] for request in hub.downloads(WEIGHTS)]
    assert ranges == [None] + [f"bytes={1000 * i}-" for i in range(1, 8)]


@pytest.mark.parametrize(
    "fault",
    [
        lambda _: Reply(200, {}, weights(1)),
        lambda _: Reply(206, {"Content-Range": "bytes 7-99/100"}, weights(1)[7:]),
        status(416),
    ],
    ids=["ignored", "another", "refused"],
)
def test_a_range_that_is_not_honoured_starts_over(hub, user, fault):
    hub.faults["GET", WEIGHTS] = [cut(1000), fault]
    assert contents(user.download()) == model()
    assert "what came" not in user.errors


def test_a_file_that_changes_on_a_plain_server_is_not_spliced(hub, user):
    hub.is_plain = True
    hub.faults["GET", WEIGHTS] = [lambda reply: hub.push(model(2)) and replace(reply, cut=1000)]
    assert (user.download() / WEIGHTS).read_bytes() == weights(2)


def test_a_file_that_the_cdn_has_lost_is_not_absent(hub, user):
    lost = f"{hub.cdn.url}/me/net/cdn/main/lost"
    hub.faults["HEAD", PROCESSOR] = [status(302, Location=lost)]
    hub.faults["HEAD", "lost"] = [status(404)]
    user.fail("HTTP 404 from the host that the hub redirects to")
    assert contents(user.download()) == model()


def test_failures_that_may_pass_are_retried(hub, user):
    hub.faults["HEAD", CONFIG] = [status(408), lambda _: Reply(0, stall=True)]
    hub.faults["HEAD", PROCESSOR] = [status(503)]
    hub.faults["GET", PROCESSOR] = [status(429, Retry_After=1)]
    hub.faults["GET", WEIGHTS] = [status(500), lambda _: Reply(0)]
    assert contents(user.download(HF_HUB_ETAG_TIMEOUT="0.9")) == model()
    assert f"again in 1 s: {PROCESSOR}: HTTP 429" in user.errors
    assert not any(hub.faults.values())


def test_retries_end(hub, user):
    hub.faults["GET", WEIGHTS] = [status(429, Retry_After=3600)]
    user.fail("try again in 3600 s")
    hub.faults["GET", WEIGHTS] = [status(429, RateLimit='"resolvers";r=0;t=290')]
    user.fail("try again in 290 s")
    hub.faults["GET", WEIGHTS] = [status(502)] * 7
    user.fail("HTTP 502")
    assert len(hub.faults["GET", WEIGHTS]) == 1


def test_redirects_end_and_stay_on_the_web(hub, user):
    hub.faults["HEAD", CONFIG] = [status(307, Location="/me/net/resolve/main/" + CONFIG)] * 12
    user.fail("redirects")
    hub.faults["HEAD", CONFIG].insert(0, status(307, Location=(FIXTURE / CONFIG).as_uri()))
    user.fail("protocol")
    assert contents(user.download()) == model()


@pytest.mark.parametrize("number", [*SIGNALS, signal.SIGKILL])
def test_a_signal_leaves_no_partial_file(hub, user, number):
    hub.faults["GET", WEIGHTS] = [cut(1000, stall=True)]
    process = user.start()
    assert hub.stalled.wait(20) and user.partial_files()
    process.send_signal(number)
    user.finish(process, -number)
    assert bool(user.partial_files()) == (number == signal.SIGKILL)
    assert not (user.folder / "refs").exists()
    assert contents(user.download()) == model()


def lock_of(user):
    path = user.cache / ".locks/models--me--net" / f"{hash_of(WEIGHTS, weights(1))}.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def test_whet_waits_for_python_s_lock(hub, user):
    with WeakFileLock(lock_of(user)):
        process = user.start()
        assert any("waiting" in line for line in iter(process.stderr.readline, ""))
        user.write(user.folder / "blobs" / lock_of(user).stem, weights(1))
    assert contents(Path(user.finish(process).strip())) == model()
    assert not hub.downloads(WEIGHTS)


def test_a_stuck_holder_does_not_hang_whet(hub, user):
    with WeakFileLock(lock_of(user)):
        assert contents(user.download(HF_HUB_DOWNLOAD_TIMEOUT="0.2")) == model()
    assert "makes no progress" in user.errors


def test_python_and_other_whets_wait_for_whet(hub, user):
    hub.faults["GET", WEIGHTS] = [cut(1000, stall=True)]
    first = user.start()
    assert hub.stalled.wait(20)
    second = user.start()
    assert any("waiting" in line for line in iter(second.stderr.readline, ""))
    with pytest.raises(TimeoutError), WeakFileLock(lock_of(user), timeout=0.1):
        pass
    hub.released.set()
    assert user.finish(first) == user.finish(second)
    assert [r.headers["Range"] for r in hub.downloads(WEIGHTS)] == [None, "bytes=1000-"]


@pytest.mark.parametrize(
    "stored, settings",
    [
        (".cache/huggingface/token", {}),
        ("my hf/token", {"HF_HOME": "~/my hf"}),
        ("secret", {"HF_TOKEN_PATH": "~/secret"}),
        ("unused", {"HF_TOKEN": "hf_right\n"}),
    ],
)
def test_the_token_goes_to_the_hub_alone(hub, user, stored, settings):
    hub.token = "hf_right"
    user.write(user.home / ".cache/huggingface/token", b"hf_wrong")
    user.fail("the token in " + str(user.home / ".cache/huggingface/token"))
    user.write(user.home / stored, b"hf_right\r\n")
    assert contents(user.download(**settings)) == model()
    assert [r.headers["Authorization"] for r in hub.requests if r.on_cdn] == [None]


def test_a_stale_stored_token_does_not_bar_a_public_model(hub, user):
    user.write(user.home / ".cache/huggingface/token", b"hf_expired")
    user.fail("the token in HF_TOKEN", HF_TOKEN="hf_expired")
    user.fail("HF_TOKEN does not hold a token", HF_TOKEN="a\r\nHost: b")
    assert contents(user.download()) == model()


@pytest.mark.parametrize(
    "settings, cache",
    [
        ({"HF_HOME": "~/a"}, "a/hub"),
        ({"HF_HOME": "~/a", "HF_HUB_CACHE": "~/b"}, "b"),
        ({"HUGGINGFACE_HUB_CACHE": "${HOME}/$PART/$UNSET", "PART": "c"}, "c/$UNSET"),
        ({"XDG_CACHE_HOME": "~/d"}, "d/huggingface/hub"),
    ],
)
def test_paths_are_expanded(user, settings, cache):
    assert user.download(**settings).parents[2] == user.home / cache


def test_shards_are_fetched_with_their_index(hub, user):
    shards = {"model-1-of-2.safetensors": weights(1), "more/part #2?.safetensors": weights(2)}
    files = sharded(*shards) | shards
    hub.push(files | {"other.safetensors": weights(3)})
    directory = user.download()
    assert contents(directory) == files
    for name, data in files.items():
        assert user.python(name, local_files_only=True).read_bytes() == data
        assert len(hub.downloads(name)) == 1
    assert user.download(HF_HUB_OFFLINE="1") == directory
    (directory / "model-1-of-2.safetensors").resolve().unlink()
    user.fail("not in the cache", HF_HUB_OFFLINE="1")
    assert contents(user.download()) == files


def test_shards_stay_inside_the_snapshot(hub, user):
    outside = str(user.home / "x.safetensors")
    for name in ("../x.safetensors", "a/../../x.safetensors", outside, CONFIG, "", 7):
        hub.push(sharded("good.safetensors", name) | {"good.safetensors": weights(1)})
        user.fail("no .safetensors file inside the repository")
    assert {r.name for r in hub.requests} == {CONFIG, PROCESSOR, WEIGHTS, INDEX}
    hub.push(sharded("lost.safetensors"))
    user.fail("names lost.safetensors, which the hub does not have")
    hub.push(without(model(), WEIGHTS))
    user.fail("has no model.safetensors")
