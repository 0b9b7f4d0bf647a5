"""Input past a limit is refused quickly, and nothing in the OpenAPI document leads to a 500."""

import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.service import problem


@pytest.mark.parametrize("path", ["/jobs", "/memories/chat/clear", "/batches"])
def test_a_large_body_is_refused_before_it_is_sent(idle_service, path):
    url = httpx.URL(idle_service.url)
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {idle_service.env['EXPUNGE_TOKEN']}\r\n"
    with socket.create_connection((url.host, url.port), timeout=10) as connection:
        connection.sendall(f"{head}Content-Length: {2**33}\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_body_with_no_declared_length_is_refused_at_the_limit(idle_service):
    assert problem(idle_service.http.post("/jobs", content=iter([b" " * 70_000]))) == (413, "BODY_TOO_LARGE")


@pytest.mark.parametrize(
    "path",
    [
        "/jobs?limit=1001",
        "/jobs?limit=0",
        "/jobs?cursor=x",
        "/jobs?state=done",
        "/jobs?user_id=",
        "/jobs?reference=",
        "/jobs/j1?wait=301",
        "/jobs/j1?wait=nan",
        "/audit?after=-1",
        "/jobs/" + "x" * 513,
    ],
    ids=lambda path: path[:30],
)
def test_a_parameter_out_of_range_is_422(idle_service, path):
    assert problem(idle_service.http.get(path))[0] == 422


def test_unknown_routes_and_methods_have_the_same_error_shape(idle_service):
    assert problem(idle_service.http.get("/nothing")) == (404, "NOT_FOUND")
    assert problem(idle_service.http.put("/jobs")) == (405, "METHOD_NOT_ALLOWED")


def test_one_users_unfinished_jobs_are_capped(own_service):
    service = own_service(workers=0, max_unfinished=2)
    first, _ = (service.submit("erase_user", user_id="ada") for _ in range(2))

    assert problem(service.http.post("/jobs", json={"kind": "erase_user", "user_id": "ada"})) == (429, "TOO_MANY_JOBS")
    service.submit("erase_user", user_id="bob")
    service.client.cancel(first["job_id"])
    assert service.submit("erase_user", user_id="ada")["state"] == "queued"


def test_schemathesis_finds_no_500_and_no_answer_off_the_document(own_service, tmp_path):
    """With no worker, so that generated ids delete nothing. `Prefer` and `wait` are fixed, or requests would wait."""
    service = own_service(workers=0)
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"query.wait" = 0\n[checks]\nnot_a_server_error.expected-statuses = ["2xx", "4xx"]\n'
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    command += [
        "--header",
        f"Authorization: Bearer {service.env['EXPUNGE_TOKEN']}",
        "--header",
        "Prefer: respond-async",
    ]
    command += ["--checks", "not_a_server_error,status_code_conformance,response_schema_conformance"]
    command += ["--phases", "examples,fuzzing", "--max-examples", "20", "--seed", "1", "--mode", "all"]

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)

    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
    assert "internal_error" not in service.logs()
    assert service.client.stats().jobs["queued"] > 0
