"""The data inside a mailed page, a server of the live one, and a stand-in for a driver."""

import base64
import gzip
import http.client
import json
import re
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

from filelock import FileLock

from hetero.record.claim import announced
from hetero.record.journal import LOCK
from hetero.record.requests import Inbox


def inside(report, part="sweep"):
    kind, text = re.search(
        rf'"([\w/]+)" id="data-{part}">(.*?)</script>', report.read_text()
    ).groups()
    data = json.loads(text if "json" in kind else gzip.decompress(base64.b64decode(text)))
    return with_names(data) if part == "sweep" else data


def with_names(sweep):
    """Its rows and attempts as dicts."""
    head = sweep["head"]
    rows = [dict(zip(head["row_fields"], row, strict=True)) for row in sweep["rows"]]
    for row in rows:
        row["attempts"] = [
            dict(zip(head["attempt_fields"], a, strict=True)) for a in row["attempts"]
        ]
    return {**sweep, "rows": rows}


class Server:
    def __init__(self, *arguments):
        command = [Path(sys.executable).with_name("hetero"), "ui", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().strip()
        self.port, [self.token] = (
            urlsplit(self.url).port,
            parse_qs(urlsplit(self.url).query)["token"],
        )

    def request(self, path, method="GET", **headers):
        """Gives the status and the body. The path is sent as it is."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def ask(self, what, method="GET", **asked):
        """Gives the answer, or the sentence of a refusal."""
        query = urlencode({"sweep": ".", "token": self.token, **asked})
        status, body = self.request(f"/api/{what}?{query}", method)
        assert status == 200, body
        return json.loads(body).get("refusal") or json.loads(body)["answer"]

    def close(self):
        self.process.send_signal(signal.SIGINT)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()
            self.process.stdout.close()


@contextmanager
def driven(folder):
    """Holds the folder as a driver does, and gives the inbox of its requests."""
    with FileLock(folder / LOCK), announced(folder):
        yield Inbox(folder)
