"""A mock of a tracking server on 127.0.0.1, with what W&B's and MLflow's clients need to start."""

import gzip
import json
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class TrackingServer(ThreadingHTTPServer):
    """With `status`, it answers every request with that, as a server that is down or refuses."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = None
        self.refused = 0
        # By W&B's run id.
        self.runs = defaultdict(dict)
        self.rows = defaultdict(list)
        self.exit_codes = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def answer(self, path, request):
        if path.endswith("/file_stream"):
            run = path.split("/")[-2]
            history = request.get("files", {}).get("wandb-history.jsonl", {})
            self.rows[run] += map(json.loads, history.get("content", []))
            if request.get("complete"):
                self.exit_codes[run] = request.get("exitcode")
            return {}
        if "experiments/get" in path:
            return {"experiment": {"experiment_id": "1", "name": "x", "lifecycle_stage": "active"}}
        if "runs/create" in path:
            return {"run": {"info": {"run_id": "r", "experiment_id": "1"}, "data": {}}}
        query = request.get("query", "")
        given = request.get("variables") or {}
        if "upsertBucket" in query:
            self.runs[given["name"]].update({key: it for key, it in given.items() if it})
            entity = {"id": "e", "name": given.get("entity") or "e"}
            project = {"id": "p", "name": given.get("project"), "entity": entity}
            bucket = {"id": given["name"], "name": given["name"], "project": project}
            return {"data": {"upsertBucket": {"bucket": bucket, "inserted": True}}}
        if "createRunFiles" in query:
            return {"data": {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": []}}}
        if "serverInfo" in query and "viewer" not in query:
            return {"data": {"serverInfo": {"features": []}}}
        if "viewer" in query:
            return {"data": {"viewer": {"id": "u", "entity": "e", "username": "u", "flags": "{}"}}}
        return {"data": {}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        status = self.server.status
        self.server.refused += bool(status)
        answer = {} if status else self.server.answer(self.path, json.loads(body or "{}"))
        text = json.dumps(answer).encode()
        with suppress(ConnectionError):
            self.send_response(status or 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

    do_GET = do_POST

    def log_message(self, *_):
        pass
