from typing import Annotated

from fastapi import FastAPI, Header, HTTPException, Request
from pydantic import BaseModel, PositiveInt, ValidationError

app = FastAPI()


class Order(BaseModel):
    id: int
    amount: PositiveInt
    flaky: bool = False


@app.post("/orders", status_code=204)
async def handle(request: Request, siding_attempt: Annotated[int, Header()]):
    # Parsed here, because a record without a content-type header comes as application/octet-stream.
    try:
        order = Order.model_validate_json(await request.body())
    except ValidationError as error:
        raise HTTPException(422, error.errors()[0]["msg"]) from None  # to the DLQ
    if order.flaky and siding_attempt == 1:
        raise HTTPException(503, "the payment provider is busy")  # tried again later
    print(f"charged order {order.id}", flush=True)
