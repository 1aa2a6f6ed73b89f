#!/usr/bin/env python3
"""An auth service for `mcplimit generate envoy --ext-authz`: it looks API keys up in a file of their hashes."""

import argparse
import hashlib
import json
import re
import secrets
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def hash_key(key):
    return hashlib.sha256(key.encode()).hexdigest()


def add_key(args):
    key = "mcp_" + secrets.token_urlsafe(32)
    with open(args.file, "a") as file:
        print(json.dumps({"sha256": hash_key(key), "account": args.account, "plan": args.plan}), file=file)
    print(key)


def find_record(path, key):
    """Reads the file each time, so that a key works once it is added and stops once its line is deleted."""
    expected_hash = hash_key(key)
    with open(path) as file:
        records = (json.loads(line) for line in file if line.strip())
        return next((record for record in records if record["sha256"] == expected_hash), None)


class CheckHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def check_request(self):
        # Envoy joins a repeated header with commas, and the result matches no key.
        keys = {re.sub(r"(?i)^bearer +", "", value) for value in self.headers.get_all("Authorization", [])}
        keys.update(self.headers.get_all("X-Api-Key", []))
        if not keys:
            # The request is forwarded unverified, so that OAuth discovery works.
            return self.send_status(HTTPStatus.OK, {})
        # Of two different credentials, the server might use the one that was not charged.
        record = find_record(self.server.keys_file, keys.pop()) if len(keys) == 1 else None
        if record is None:
            return self.send_status(HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": 'Bearer error="invalid_token"'})
        return self.send_status(HTTPStatus.OK, {"Account": record["account"], "Plan": record["plan"]})

    # Envoy uses the HTTP method of the client's request.
    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = check_request

    def send_status(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        """Logs nothing, because a request's path may hold a key."""


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # Envoy opens a connection for each check that is under way.


def serve_checks(args):
    server = Server(("127.0.0.1", args.port), CheckHandler)
    server.keys_file = args.file
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    add_parser = commands.add_parser("add", help="make a key, store its hash, and print it")
    for name in "file", "account", "plan":
        add_parser.add_argument(name)
    add_parser.set_defaults(run=add_key)
    serve_parser = commands.add_parser("serve", help="serve Envoy's checks on loopback")
    serve_parser.add_argument("file")
    serve_parser.add_argument("--port", type=int, default=9000)
    serve_parser.set_defaults(run=serve_checks)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
