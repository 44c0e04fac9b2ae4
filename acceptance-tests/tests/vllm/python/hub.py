"""Usage: hub.py ADDRESS PORT FOLDER...

Serves each FOLDER/ORG/NAME as a model of the Hugging Face hub, as far as downloads need.
"""

import hashlib
import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

COMMIT = "1" * 40
API = re.compile(r"/api/models/(?P<model>[^/]+/[^/]+)(?:/(?P<view>tree|revision)/[^/]+)?")
FILE = re.compile(r"/(?P<model>[^/]+/[^/]+)/resolve/[^/]+/(?P<name>.+)")
RANGE = re.compile(r"bytes=(\d+)-(\d+)")


def find_models(folders):
    """The files of each model, by their names."""
    return {
        str(model.relative_to(folder)): {
            str(file.relative_to(model)): file for file in model.rglob("*") if file.is_file()
        }
        for folder in map(Path, folders)
        for model in folder.glob("*/*")
    }


def object_id(file):
    return hashlib.sha1(bytes(file)).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        request = API.fullmatch(path) or FILE.fullmatch(path)
        files = self.server.models.get(request["model"]) if request else None
        if files is None:
            self.send_head(404, 0, {"X-Error-Code": "RepoNotFound"})
        elif request.re is FILE:
            self.send_file(files.get(request["name"]))
        elif request["view"] == "tree":
            self.send_json(
                [
                    {"type": "file", "path": name, "size": file.stat().st_size, "oid": object_id(file)}
                    for name, file in files.items()
                ]
            )
        else:
            siblings = [{"rfilename": name} for name in files]
            self.send_json({"id": request["model"], "sha": COMMIT, "siblings": siblings})

    do_HEAD = do_GET

    def send_head(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_json(self, value):
        body = json.dumps(value).encode()
        self.send_head(200, len(body), {"Content-Type": "application/json"})
        self.wfile.write(body)

    def send_file(self, file):
        if file is None:
            self.send_head(404, 0, {"X-Error-Code": "EntryNotFound"})
            return
        status, size, headers = 200, file.stat().st_size, {"ETag": f'"{object_id(file)}"'}
        start, end = 0, size
        # vLLM asks for the header of the weights, even if it has them in its cache.
        if part := RANGE.fullmatch(self.headers.get("Range", "")):
            status, start, end = 206, int(part[1]), min(int(part[2]) + 1, size)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self.send_head(status, end - start, headers)
        if self.command == "GET":
            with file.open("rb") as content:
                self.connection.sendfile(content, start, end - start)


def main(address, port, *folders):
    server = ThreadingHTTPServer((address, int(port)), Handler)
    server.models = find_models(folders)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
