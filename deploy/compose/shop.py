"""An application with traffic of its own: `python shop.py BROKER HOST:PORT`.

Of each 1,000 orders, 30 pass at their second attempt, 5 are refused and one fails every time.
"""

import itertools
import json
import sys
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

TOPIC = "orders"
ORDERS_PER_SECOND = 50


def bill(order, attempt):
    if order["id"] % 200 == 20:
        return HTTPStatus.UNPROCESSABLE_ENTITY, "the card has expired"
    if order["id"] % 1000 == 30:
        return HTTPStatus.INTERNAL_SERVER_ERROR, "division by zero"
    if order["id"] % 100 < 3 and attempt == 1:
        return HTTPStatus.SERVICE_UNAVAILABLE, "the payment provider is busy"
    return HTTPStatus.OK, ""


class Billing(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(*bill(order, int(self.headers["Siding-Attempt"])))

    def do_GET(self):
        self.answer(HTTPStatus.OK, "ok")

    def answer(self, status, text):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # Siding opens up to `concurrency` connections at once


def create_topic(settings):
    admin = AdminClient(settings)
    try:
        admin.create_topics([NewTopic(TOPIC, 6)], request_timeout=120)[TOPIC].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise


def place_orders(settings):
    producer = Producer(settings)
    for number in itertools.count():
        producer.produce(TOPIC, json.dumps({"id": number}), f"customer-{number % 97}")
        producer.poll(0)
        time.sleep(1 / ORDERS_PER_SECOND)


def main(broker, address):
    settings = {"bootstrap.servers": broker}
    host, port = address.split(":")
    create_topic(settings)
    threading.Thread(target=Server((host, int(port)), Billing).serve_forever, daemon=True).start()
    place_orders(settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
