"""A loopback server for HTTP and S3 range requests, and an isolated working directory."""

import hashlib
import os
import re
import threading
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

import pytest

from http_handler import ContentHandler
from satzoo.rasters.remote import retries

ACCESS_KEY, SECRET_KEY = "AKIASECRETID", "SECRETKEY"
PAGE_SIZE = 2


class ObjectServer(ThreadingHTTPServer):
    """Serves `directory`. Its subdirectory `private` is a bucket that requires ACCESS_KEY."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ObjectRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def reset(self, directory):
        self.directory, self.request_paths, self.bytes_served, self.sends_etag = directory, [], 0, True
        # Takes the handler, and returns an HTTP status, "truncate", or None for a normal response.
        self.get_failure = lambda request: None

    def handle_error(self, request, client_address):
        """Ignore clients that were killed."""


class ObjectRequestHandler(ContentHandler):
    def do_GET(self):
        name, _, query = self.path.partition("?")
        path, parameters = self.server.directory / unquote(name[1:]), dict(parse_qsl(query))
        self.server.request_paths.append(name)
        self.failure = self.server.get_failure(self)
        is_authorized = f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/" in self.headers.get("Authorization", "")
        if name.startswith("/private") and not is_authorized:
            self.send_error_document(403)
        elif isinstance(self.failure, int):
            self.send_error_document(self.failure)
        elif "list-type" in parameters:
            self.send_listing(path, parameters)
        elif not path.is_file():
            self.send_error_document(404)
        elif path.parent.name == "items":  # A STAC API ignores ranges.
            self.send_content(200, path.read_bytes())
        else:
            content = path.read_bytes()
            start, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
            headers = {"Content-Range": f"bytes {start}-{min(last, len(content) - 1)}/{len(content)}"}
            if self.server.sends_etag:
                headers["ETag"] = f'"{hashlib.md5(content).hexdigest()}"'
            self.send_content(206, content[start : last + 1], headers)

    def send_listing(self, bucket, parameters):
        keys = sorted(path.relative_to(bucket).as_posix() for path in bucket.rglob("*") if path.is_file())
        keys = [key.replace("__parent__", "..") for key in keys if key.startswith(parameters["prefix"])]
        start = int(parameters.get("continuation-token", 0))
        stop = start + PAGE_SIZE
        body = "".join(f"<Contents><Key>{escape(key)}</Key></Contents>" for key in keys[start:stop])
        body += f"<IsTruncated>{str(stop < len(keys)).lower()}</IsTruncated>"
        body += f"<NextContinuationToken>{stop}</NextContinuationToken>"
        self.send_content(200, f"<ListBucketResult>{body}</ListBucketResult>".encode())

    def send_error_document(self, status):
        """Like S3, quote the request's credentials."""
        message = escape(f"{self.path} {self.headers.get('Authorization')}")
        self.send_content(status, f"<Error><Code>Failed</Code><Message>{message}</Message></Error>".encode())


@pytest.fixture(scope="module")
def running_server():
    """The environment allows no credential look-up outside this machine, here or in a worker process."""
    with ObjectServer() as server, pytest.MonkeyPatch.context() as monkeypatch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def server(running_server, tmp_path, monkeypatch):
    """Return the server of the working directory, which is `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(retries, "INITIAL_BACKOFF_SECONDS", 0)
    running_server.reset(tmp_path)
    return running_server
