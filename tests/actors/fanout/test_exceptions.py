"""An exception from a pool keeps its type, whatever its constructor takes."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import openai
import pytest

import actors
from tests.actors.fanout.work import Picky


class RateLimitedEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(429)
        self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(b'{"error": {"message": "slow down", "code": "rate_limit_exceeded"}}')


def test_a_clients_rate_limit_error_keeps_its_type_and_response():
    def request_completion(url):
        client = openai.OpenAI(base_url=url, api_key="test", max_retries=0)
        client.chat.completions.create(model="any", messages=[])

    with HTTPServer(("127.0.0.1", 0), RateLimitedEndpoint) as server, actors.Executor(1) as pool:
        threading.Thread(target=server.handle_request, daemon=True).start()
        error = pool.submit(
            request_completion, f"http://127.0.0.1:{server.server_port}"
        ).exception()

    assert type(error) is openai.RateLimitError
    assert (error.status_code, error.code) == (429, "rate_limit_exceeded")
    assert error.response.headers["Retry-After"] == "7"
    assert "slow down" in str(error)


@pytest.mark.parametrize("is_async", [False, True])
def test_nested_exceptions_and_unpicklable_attributes(root, is_async):
    def raise_group(_):
        member = Picky("this", "that")
        group = ExceptionGroup("outer", [ExceptionGroup("inner", [member]), KeyError("k")])
        member.lock, member.attempts = threading.Lock(), [{"error": Picky(1, 2)}]
        member.itself = member
        raise group

    async def raise_group_async(item):
        raise_group(item)

    function = raise_group_async if is_async else raise_group
    (group,) = root.map(function, [0], return_exceptions=True)

    member = group.exceptions[0].exceptions[0]
    assert (type(member), str(member), member.lock) == (Picky, "this and that", None)
    assert member.itself is member
    assert repr(member.attempts) == "[{'error': Picky('1 and 2')}]"
    assert "raise group" in group.__cause__.traceback


SCRIPT = """
import actors

class Rejected(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.code = code

def reject(code):
    raise Rejected(code=code)

with actors.Executor(1) as pool, actors.start() as root:
    for results in pool.map(reject, [1]), root.map(reject, [2]):
        try:
            next(results)
        except Rejected as error:
            print(error.code, error)
"""


def test_a_main_scripts_exception_is_caught_by_its_class(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("1 code 1\n2 code 2\n", "")
