import io
import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import combinations

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

import actors
from actors.tracing import export_spans, write_perfetto
from tests.actors.watching import handlers
from tests.support import spawntree


def checker(agent, task):
    if agent.attempt == 0:
        raise ValueError("confidential cause")
    time.sleep(0.1)
    agent.charge({"tokens": 30})
    agent.send_message("/root/editor", "confidential remark")
    return "confidential verdict"


def editor(agent, task):
    agent.spawn_agent("checker", checker, "confidential draft", retries=1).result()
    agent.spawn_agent("printer", handlers.echo, "confidential copy").result()


@pytest.fixture(scope="module")
def exchange(tmp_path_factory):
    """The directory of a finished run of three agents."""
    run_dir = tmp_path_factory.mktemp("exchange")
    with actors.start(run_dir, record="bodies", max_active=1) as root:
        root.spawn_agent("editor", editor, "confidential brief").result()
    return run_dir


def slices(text):
    events = json.loads(text)["traceEvents"]
    paths = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    return [each | {"path": paths[each["tid"]]} for each in events if each["ph"] == "X"]


def timeline(events):
    file = io.StringIO()
    write_perfetto(events, file)
    return slices(file.getvalue())


def test_the_trace_shows_sender_recipient_task_body_timing_and_usage(exchange, tmp_path):
    assert "wrote 4 turns" in spawntree("trace", "--run-dir", exchange, cwd=tmp_path).stdout
    drawn = slices((tmp_path / "trace.json").read_text())
    failed, retried = (
        s for s in drawn if (s["cat"], s["path"]) == ("turn", "/root/editor/checker")
    )
    assert (failed["name"], retried["name"]) == ("turn (errored)", "turn")
    assert failed["args"]["task"] == retried["args"]["task"]
    assert retried["dur"] >= 100_000
    expected = {"sender": "/root/editor", "recipient": "/root/editor/checker", "attempt": 1}
    expected |= {"body": "confidential draft", "usage": {"tokens": 30}}
    assert expected.items() <= retried["args"].items()
    named = {(each["path"], each["name"]) for each in drawn}
    assert {("/root/editor", "waits for a task"), ("/root/editor/checker", "queued")} <= named
    assert (tmp_path / "trace.json").stat().st_mode & 0o077 == 0


def test_redaction_leaves_out_bodies_and_causes(exchange):
    text = spawntree("trace", "--run-dir", exchange, "--redact", "-o", "-").stdout
    assert sum(each["cat"] == "turn" for each in slices(text)) == 4
    assert "confidential" not in text


def test_an_arrow_joins_each_task_message_and_result_to_its_recipient(exchange):
    drawn = timeline(actors.StoredRun(exchange).events())
    tails = {each["bind_id"]: each for each in drawn if each.get("flow_out")}
    arrows = [(tails.pop(each["bind_id"]), each) for each in drawn if each.get("flow_in")]
    assert not tails
    assert all(tail["ts"] <= head["ts"] for tail, head in arrows)
    ends = Counter(tuple(end["path"].rpartition("/")[2] for end in arrow) for arrow in arrows)
    assert ends == {
        **dict.fromkeys([("root", "editor"), ("editor", "root"), ("editor", "checker")], 1),
        ("checker", "editor"): 2,
        ("editor", "printer"): 1,
        ("printer", "editor"): 1,
    }


def test_slices_of_one_track_nest_even_with_a_queue_a_steer_and_a_live_turn(root):
    ear = root.spawn_agent("ear", handlers.listen, "go")
    handlers.eventually(lambda: root.probe("ear").waiting_for)
    root.steer("ear", "hear this")
    ear.result()
    root.spawn_agent("busy", handlers.echo, 0)
    for number in range(30):
        root.followup_task("busy", number)
    root.join()
    root.spawn_agent("stuck", handlers.block, "go")
    handlers.await_ready(root)
    drawn = timeline(root.events(past=True, timeout=0))
    assert {"turn (running)", "also served a steer"} <= {each["name"] for each in drawn}
    spans = sorted((each["path"], each["ts"], -each["dur"]) for each in drawn)
    for (path, start, length), (other_path, other_start, other_length) in combinations(spans, 2):
        if path == other_path and other_start < start - length:
            assert other_start - other_length <= start - length


def test_a_turns_span_is_a_child_of_the_turn_that_sent_its_task(exchange):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with provider.get_tracer("test").start_as_current_span("request"):
        assert export_spans(actors.StoredRun(exchange).events(), provider) == 4
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert [(span.name, names[span.parent.span_id]) for span in spans if span.parent] == [
        *[("/root/editor/checker", "/root/editor")] * 2,
        ("/root/editor/printer", "/root/editor"),
        ("/root/editor", "/root"),
        ("/root", "request"),
    ]
    failed, retried = spans[:2]
    assert failed.status.status_code is StatusCode.ERROR
    assert retried.attributes["spawntree.usage.tokens"] == 30
    assert retried.end_time - retried.start_time >= 0.1e9
    assert "draft" not in "".join(span.to_json() for span in spans)


def encode_reply(rejected_spans, error_message):
    partial_success = {"rejected_spans": rejected_spans, "error_message": error_message}
    return ExportTraceServiceResponse(partial_success=partial_success).SerializeToString()


@pytest.mark.parametrize(
    ("status", "content_type", "reply", "cause"),
    [
        (200, "application/x-protobuf", b"", None),
        (200, "application/x-protobuf", encode_reply(0, "only a warning"), None),
        (200, "text/plain", b"OK", None),
        (403, "text/plain", b"", "403"),
        (302, "text/plain", b"", "302"),
        (200, "application/x-protobuf", encode_reply(2, "too old"), "rejected 2: too old"),
        (200, "application/json", b'{"partialSuccess": {"rejectedSpans": "3"}}', "rejected 3"),
        (200, "text/html", b"<html>Log in</html>", "web page"),
    ],
)
def test_trace_sends_spans_to_a_collector_or_says_that_it_could_not(
    exchange, status, content_type, reply, cause
):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append((self.path, ExportTraceServiceRequest.FromString(body)))
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(reply)

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        done = spawntree("trace", "--run-dir", exchange, "--otlp", url)
    ((path, request),) = received
    assert (path, len(request.resource_spans[0].scope_spans[0].spans)) == ("/v1/traces", 5)
    if cause is None:
        assert (done.returncode, done.stdout) == (0, "sent 4 turns\n")
    else:
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1
        assert cause in line
