"""Each request goes to a server that the test has started on the loopback address."""

import json
import os
import signal
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from editor_cases import BLOB, DRAFT, GRID, SCAN, unflipped, write_cases, write_project

from vesselseg.annotation.editor.server import serve
from vesselseg.annotation.editor.sources import MaskSource
from vesselseg.cli.main import main
from vesselseg.io.labels import read_labels

NO_BLOB = {"tool": "remove_piece", "points": [[4, 30, 33]]}


def ask(url, path="", body=None, **headers):
    address = urlsplit(url)
    connection = HTTPConnection("127.0.0.1", address.port)
    target = path if path.startswith("/") else address.path + path
    connection.request("GET" if body is None else "POST", target, body and json.dumps(body), headers)
    response = connection.getresponse()
    response.content = response.read()
    connection.close()
    return response


def act(url, action, revision=0, **headers):
    return ask(url, "cases/0/actions", {"revision": revision, "action": action}, **headers)


@pytest.fixture
def address(tmp_path):
    with serve(MaskSource(*write_cases(tmp_path)), 0) as served:
        yield served


def test_it_listens_on_loopback_only_and_wants_its_token(address):
    listening = [one.laddr for one in psutil.Process().net_connections() if one.status == "LISTEN"]
    assert [one.ip for one in listening if one.port == address.port] == ["127.0.0.1"]
    assert ask(address.url).getheader("Cache-Control") == "no-store"
    token = urlsplit(address.url).path.strip("/")
    for path in ("/", "/cases/0/scan", f"/{token[:-1]}/cases", f"/{token}x/", "/%C3%BC/"):
        assert ask(address.url, path).status == 403


def test_the_browsers_ticket_works_once(address):
    first, second = (ask(address.ticket_url) for _ in range(2))
    assert address.url.endswith(first.getheader("Location"))
    assert (second.status, second.getheader("Location")) == (403, None)


def test_a_foreign_host_or_origin_is_refused_and_a_tunnels_port_is_not(address):
    assert ask(address.url, "cases", Host="editor.invalid").status == 400
    for origin in ("http://editor.invalid", "null", f"http://127.0.0.1:{address.port + 1}"):
        assert act(address.url, NO_BLOB, Origin=origin).status == 403
    assert act(address.url, NO_BLOB, Host="localhost:9000", Origin="http://localhost:9000").status == 200


def test_only_the_given_cases_are_served(address):
    greys = np.frombuffer(ask(address.url, "cases/0/scan").content, np.uint8)
    assert np.corrcoef(greys, SCAN.ravel())[0, 1] > 0.999
    for path in ("cases/1", "cases/-1", "cases/a", "cases/../scans/a_0000.nii.gz", "static/editor.js"):
        assert ask(address.url, path).status == 404


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"tool": "brush", "points": [[0, 0, -1]]}, "outside the scan"),
        ({"tool": "brush", "points": [[0, 0, 0]], "value": 9}, "no class 9"),
        ({"tool": "brush", "points": [[0, 0, 0]], "radius_mm": 1e9}, "at most 20"),
        ({"tool": "trace", "points": [[0, 0, 0]]}, "2 or more points"),
        ({"tool": "threshold", "amount": 2}, "amount"),
        ({"tool": "saw"}, "remove_piece"),
    ],
)
def test_a_wrong_action_gets_a_message_and_changes_nothing(address, action, message):
    response = act(address.url, action)
    assert response.status == 400 and message in response.content.decode()
    assert [act(address.url, NO_BLOB).status, act(address.url, NO_BLOB).status] == [200, 409]


@pytest.mark.skipif(os.name == "nt", reason="It sends signals")
@pytest.mark.parametrize("command", ["edit", "annotate"])
def test_the_command_loses_nothing_when_killed_and_ends_well_on_ctrl_c(tmp_path, command):
    if command == "edit":
        scans, masks = write_cases(tmp_path)
        words, saved = ["edit", "-i", scans, "-p", masks / "a.nii.gz"], masks / "edited" / "a.nii.gz"
    else:
        words, saved = (
            ["annotate", "edit", write_project(tmp_path)],
            tmp_path / "study/to_correct/a/a.seg.nrrd",
        )
    for ending in (signal.SIGKILL, signal.SIGINT):
        line = [sys.executable, "-m", "vesselseg", *words, "--no-browser"]
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as editor:
            try:
                url = next(text for text in editor.stdout if "http://" in text).split()[-1]
                assert act(url, NO_BLOB).status == (200 if ending == signal.SIGKILL else 409)
            finally:
                editor.send_signal(ending)
            errors = editor.communicate()[1]
    assert (editor.returncode, errors) == (0, "")
    assert np.array_equal(unflipped(read_labels(saved, onto=GRID).voxels), DRAFT & ~BLOB)


def test_a_taken_port_or_a_bad_file_is_refused_at_once(address, tmp_path, capsys):
    words = ["edit", "-i", tmp_path / "scans", "-p", tmp_path / "masks", "--no-browser"]
    assert main([*words, "--port", address.port]) == 2
    assert "Choose another with --port" in capsys.readouterr().err
    (tmp_path / "masks" / "a.nii.gz").write_bytes(b"")
    assert main(words) == 2
    assert "a.nii.gz" in capsys.readouterr().err
