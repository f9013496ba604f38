"""A fake OpenAI embeddings endpoint."""

from collections.abc import Callable

from aiohttp import web

from bot.sandbox.knowledge.server import FakeServer

API_KEY = "embeddings-key"
MAX_INPUT_COUNT = 2_048


class FakeEmbeddings(FakeServer):
    def __init__(self, embed_text: Callable[[str], list[float]]) -> None:
        super().__init__()
        self._embed_text = embed_text

    async def handle_request(self, request: web.Request) -> web.Response:
        if (request.method, request.path) != ("POST", "/v1/embeddings"):
            return web.Response(status=404)
        if request.headers.get("Authorization") != f"Bearer {API_KEY}":
            return web.json_response({"error": {"code": "invalid_api_key"}}, status=401)
        body = await request.json()
        if not (body.get("model") and 0 < len(body["input"]) <= MAX_INPUT_COUNT and all(body["input"])):
            return web.json_response({"error": {"type": "invalid_request_error"}}, status=400)
        data = [{"index": index, "embedding": self._embed_text(text)} for index, text in enumerate(body["input"])]
        return web.json_response({"object": "list", "model": body["model"], "data": data[::-1]})
