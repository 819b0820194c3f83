"""A loopback stand-in for Bedrock, so that the guide needs no key. It bills and caches by Bedrock's rules.

Its "model" calls a tool when it sees a keyword, and answers with the first line of the tool's result. Its
cache lasts as long as the process, and a token is four characters.
"""

import json
import threading
import uuid
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3

SMALLEST_CACHED = 1024
cached: set[str] = set()


def connection() -> dict:
    """Starts the stand-in, and returns the arguments that point a BedrockModel at it."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Converse)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return {
        "endpoint_url": f"http://127.0.0.1:{server.server_port}",
        "boto_session": boto3.Session("none", "none", region_name="us-east-1"),
        "streaming": False,
    }


class Converse(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        block = reply_to(request)
        usage = input_usage(self.path, request) | {"outputTokens": tokens(block)}
        reply = {
            "output": {"message": {"role": "assistant", "content": [block]}},
            "stopReason": "tool_use" if "toolUse" in block else "end_turn",
            "usage": usage | {"totalTokens": sum(usage.values())},
            "metrics": {"latencyMs": 1},
        }
        self.send_response(200)
        self.send_header("x-amzn-RequestId", str(uuid.uuid4()))
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments: object) -> None:
        pass


def reply_to(request: dict) -> dict:
    last = request["messages"][-1]["content"][0]
    if "toolResult" in last:
        return {"text": last["toolResult"]["content"][0]["text"].splitlines()[0]}
    question, offered = last["text"], json.dumps(request.get("toolConfig"))
    for keyword, name, arguments in (
        ("outage", "service_status", {}),
        ("how", "research", {"question": question}),
        ("how", "search_manual", {"query": question}),
    ):
        if keyword in question.lower() and f'"{name}"' in offered:
            return {"toolUse": {"toolUseId": uuid.uuid4().hex, "name": name, "input": arguments}}
    return {"text": "How can I help?"}


def input_usage(model: str, request: dict) -> dict:
    """Reads the longest prefix that is cached, and writes from there to the last cache point."""
    blocks = [*request.get("toolConfig", {}).get("tools", []), *request.get("system", [])]
    blocks += [block for message in request["messages"] for block in message["content"]]
    prefix, total, found, read, covered = sha256(model.encode()), 0, 0, 0, 0
    for block in blocks:
        if "cachePoint" not in block:
            prefix.update(json.dumps(block, sort_keys=True).encode())
            total += tokens(block)
            found = total if prefix.hexdigest() in cached else found
        elif total >= SMALLEST_CACHED:
            cached.add(prefix.hexdigest())
            read, covered = found, total
    return {
        "inputTokens": total - covered,
        "cacheReadInputTokens": read,
        "cacheWriteInputTokens": covered - read,
    }


def tokens(block: dict) -> int:
    return len(json.dumps(block)) // 4
