"""A small JSON server on loopback, in a thread."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Loopback:
    """Subclasses define `answer(path, body, headers)`, which gives a status, a body and headers, or None
    to drop the connection. One that has been stopped can be entered again, at the same port."""

    port = 0

    def __enter__(self):
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                reply = self.server.is_up and answer(
                    self.path, json.loads(data) if data else None, self.headers
                )
                if not reply:
                    self.close_connection = True
                    return
                status, body, headers = reply
                content = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256
            is_up = True

        self._server = Server(("127.0.0.1", self.port), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.is_up = False
        self._server.shutdown()
        self._server.server_close()
