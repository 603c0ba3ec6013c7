"""The base request handler of the loopback test servers."""

from http.server import BaseHTTPRequestHandler


class ContentHandler(BaseHTTPRequestHandler):
    """Adds each body to `server.bytes_served`, and sends half of it if `failure` is "truncate"."""

    def send_content(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.server.bytes_served += len(body)
        self.wfile.write(body[: len(body) // 2] if self.failure == "truncate" else body)

    def log_message(self, *_):
        pass
