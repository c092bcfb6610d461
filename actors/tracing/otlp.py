"""Sending a run's spans to a collector, by OTLP over HTTP."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

import requests
from google.protobuf import json_format  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

import actors
from actors.tracing.otel import export_spans

_SPANS_PER_REQUEST = 512


class _Batches(SpanProcessor):
    """The SDK's own batching drops spans when it falls behind, and hides a failure."""

    def __init__(self, url: str) -> None:
        # The exporter does not look at a response's body, and takes a redirect for a success.
        session = requests.Session()
        session.hooks["response"].append(self._check_response)
        self._exporter = OTLPSpanExporter(url, session=session)
        self.rejection = ""
        self._spans: list[ReadableSpan] = []
        self.has_failed = False

    def on_end(self, span: ReadableSpan) -> None:
        self._spans.append(span)
        if len(self._spans) == _SPANS_PER_REQUEST:
            self.send()

    def send(self) -> None:
        spans, self._spans = self._spans, []
        if spans and not self.has_failed:
            outcome = self._exporter.export(spans)
            self.has_failed = outcome is not SpanExportResult.SUCCESS or bool(self.rejection)

    def _check_response(self, response: requests.Response, **_: object) -> None:
        self.rejection = _describe_rejection(response)


def _describe_rejection(response: requests.Response) -> str:
    """An empty string if the collector accepted every span of the request."""
    if response.status_code >= 300:
        location = response.headers.get("Location")
        return (
            f"HTTP {response.status_code} {response.reason}{f' to {location}' if location else ''}"
        )
    content_type = response.headers.get("Content-Type", "")
    if "html" in content_type and response.content:
        return "the response is a web page, so the URL is no OTLP endpoint"
    reply = ExportTraceServiceResponse()
    # Some collectors acknowledge with a body of their own, such as `OK`.
    with suppress(DecodeError, json_format.ParseError):
        if "json" in content_type:
            json_format.Parse(response.text, reply, ignore_unknown_fields=True)
        else:
            reply.ParseFromString(response.content)
    if rejected_count := reply.partial_success.rejected_spans:
        return f"it rejected {rejected_count}: {reply.partial_success.error_message}".rstrip(": ")
    return ""


class _FirstComplaint(logging.Handler):
    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text = self.text or record.getMessage()


def send_spans(events: Iterable[actors.Event], url: str, *, bodies: bool = True) -> int:
    """As `export_spans`, but raises `ActorError` unless the collector has accepted them all."""
    batches, complaint = _Batches(_traces_url(url)), _FirstComplaint()
    resource = Resource.create({"service.name": "spawntree"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(batches)
    logging.getLogger("opentelemetry").addHandler(complaint)
    try:
        count = export_spans(events, provider, bodies=bodies)
        batches.send()
    finally:
        logging.getLogger("opentelemetry").removeHandler(complaint)
    if batches.has_failed:
        cause = batches.rejection or complaint.text
        raise actors.ActorError(f"the collector did not accept the spans: {cause}")
    return count


def _traces_url(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise actors.InvalidRequest(f"expected a URL such as http://localhost:4318, not {url!r}")
    return url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()
