"""The application as most would write it: FastAPI on uvicorn."""

import socket

import uvicorn
from fastapi import FastAPI, Request, Response

from bench.functions import tally

app = FastAPI()


@app.post("/")
async def handle(request: Request):
    return Response(status_code=204 if tally.handle(await request.body()) else 500)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
