"""A Hugging Face hub and its CDN on two loopback ports, with faults on request."""

import hashlib
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

PAGE = b"<!DOCTYPE html><html><body>Please log in</body></html>"


def is_lfs(name):
    return name.endswith(".safetensors")


def hash_of(name, data):
    if is_lfs(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Request:
    method: str
    on_cdn: bool
    revision: str
    name: str
    headers: dict


@dataclass
class Reply:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut: int | None = None  # send only so many bytes of the body
    stall: bool = False  # and then keep the connection open
    has_length: bool = True


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        _, _, _, _, revision, name = self.path.split("/", 5)
        on_cdn = self.server is hub.cdn
        request = Request(self.command, on_cdn, unquote(revision), unquote(name), self.headers)
        hub.requests.append(request)
        reply = hub.answer(request)
        faults = hub.faults[request.method, request.name]
        if faults and (request.method == "HEAD" or reply.status < 300):
            reply = faults.pop(0)(reply) or reply
        if reply.status:
            self.send_response(reply.status)
            length = {"Content-Length": len(reply.body)} if reply.has_length else {}
            for key, value in (length | reply.headers).items():
                self.send_header(key, str(value))
            self.end_headers()
        if reply.status and request.method == "GET":
            self.wfile.write(reply.body[: reply.cut])
        if reply.stall:
            hub.stalled.set()
            hub.released.wait(30)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, hub):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub = hub
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, *_):
        """whet hangs up on replies that it does not want."""


class Hub:
    """One repository. `faults[method, name]` lists functions that each spoil one reply."""

    def __init__(self):
        self.commits = {}
        self.refs = {}
        self.requests = []
        self.faults = defaultdict(list)
        self.token = None
        self.is_plain = False  # a file server, which knows nothing of commits
        self.takes_commits = True
        self.stalled = threading.Event()
        self.released = threading.Event()
        self.front = Server(self)
        self.cdn = Server(self)
        self.url = self.front.url

    def close(self):
        self.released.set()
        for server in (self.front, self.cdn):
            server.shutdown()
            server.server_close()

    def push(self, files, revision="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.refs[revision] = commit
        return commit

    def downloads(self, name):
        """The requests that were for a file's bytes."""
        on_cdn = is_lfs(name) and not self.is_plain
        return [r for r in self.requests if (r.method, r.name, r.on_cdn) == ("GET", name, on_cdn)]

    def answer(self, request):
        authorization = request.headers["Authorization"]
        if not request.on_cdn and authorization != (self.token and f"Bearer {self.token}"):
            return Reply(401, {"X-Error-Code": "RepoNotFound"})
        commit = self.refs.get(request.revision, request.revision)
        if request.revision == commit and not (self.takes_commits or request.on_cdn):
            return Reply(404)
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        data = self.commits[commit].get(request.name)
        if data is None:
            known = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            return Reply(404, {} if self.is_plain else known)
        etag = f'"{hash_of(request.name, data)}"'
        if self.is_plain or request.on_cdn:
            # These look like the hub's, and are not.
            headers = {"ETag": f'"{hashlib.sha256(data + b"cdn").hexdigest()}"'}
            headers |= {"X-Repo-Commit": "f" * 40} if request.on_cdn else {}
        elif is_lfs(request.name):
            location = f"{self.cdn.url}/me/net/cdn/{commit}/{quote(request.name)}"
            linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(data)}
            return Reply(302, {"X-Repo-Commit": commit, "Location": location} | linked, b"Found")
        else:
            headers = {"X-Repo-Commit": commit, "ETag": etag}
        wanted = request.headers["Range"]
        if not wanted or request.headers["If-Range"] not in (None, headers["ETag"]):
            return Reply(200, headers, data)
        start = int(wanted.removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return Reply(206, headers, data[start:])
