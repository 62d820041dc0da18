import express from "express";

const app = express();

// Any content type, because a record without a content-type header comes as application/octet-stream.
// What is not JSON gets Express's own 400, and so goes to the DLQ.
app.use(express.json({ type: () => true, limit: "10mb" }));

app.post("/orders", (request, response) => {
  const order = request.body;
  if (!(order?.amount > 0)) {
    return response.status(422).send("the amount must be above 0"); // to the DLQ
  }
  if (order.flaky && request.get("Siding-Attempt") === "1") {
    return response.status(503).send("the payment provider is busy"); // tried again later
  }
  console.log(`charged order ${order.id}`);
  response.sendStatus(204);
});

app.listen(process.env.PORT ?? 8080, "127.0.0.1");
