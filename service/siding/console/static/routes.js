import { pauseButton } from "./actions.js";
import { link } from "./api.js";
import { age, badge, count, counted, el, live, sum } from "./dom.js";

export const routesPage = (_, routes) => routes.map((route) => live(route, draw));

export function heading(status, refresh) {
  const states = new Set(status.partitions.map((partition) => partition.state));
  const label = (state) => {
    const some = status.partitions.filter((partition) => partition.state === state).length;
    return badge(states.size > 1 ? `${some} ${state}` : state, state);
  };
  const title = el("h2", status.topic, el("span.muted", ` → ${status.group}`));
  const route = `${status.topic}:${status.group}`;
  const records = counted(sum(status.partitions, (partition) => partition.waiting), "record");
  const waiting = `${records} behind ${counted(sum(status.partitions, (partition) => partition.locked_keys), "locked key")}`;
  const report = ({ by, state, reason }) => el("p", badge(state), ` on ${by}`, el("span.muted", reason && `: ${reason}`));
  return [
    el("div.heading", title, [...states].map(label), el("span.gap"), pauseButton(status, null, refresh)),
    status.instances.map(report),
    status.locks.length > 0 && el("p", badge("waiting", "held"), " ", el("a", { href: link("partitions", { route }) }, waiting)),
  ];
}

function draw(status, refresh) {
  const route = `${status.topic}:${status.group}`;
  const queue = (name) => status.queues.find((found) => found.queue === name);
  const tiers = status.queues.filter((found) => !["source", "due", "waiting", "dlq"].includes(found.queue));
  const ages = status.partitions.map((partition) => partition.oldest_seconds).filter((seconds) => seconds !== null);
  const source = queue("source") ?? {
    name: status.topic,
    depth: sum(status.partitions, (partition) => partition.lag),
    oldest_seconds: ages.length ? Math.max(...ages) : null,
  };
  const owners = new Set(status.partitions.map((partition) => partition.owner).filter(Boolean)).size;
  const handler = el(
    "div.stop.handler",
    el("span.label", status.has_handler ? "Handler" : "Application"),
    el("strong", counted(owners, "instance")),
    el("span.muted", `on ${counted(status.partitions.length, "partition")}`),
  );
  return [
    heading(status, refresh),
    el(
      "div.scroll",
      el(
        "div.yard",
        stop("a.source", "Source lag", source, { href: link("partitions", { route }) }),
        el("span.track.east.delivers", "delivers"),
        handler,
        el("span.track.east.gives-up", "gives up"),
        stop("a.dlq", "Dead letters", queue("dlq"), { href: link("letters", { route }) }),
        tiers.length > 0 && [
          el("span.track.south.fails", "may pass later"),
          el("div.tiers", tiers.map((tier) => stop("div.tier", tierLabel(tier), tier))),
          el("span.track.west.when-due"),
        ],
        el("span.track.north.retries", "retries"),
        queue("due") ? stop("div.due", "Due", queue("due")) : el("div.stop.due", el("span.muted", "through the source")),
      ),
    ),
  ];
}

const tierLabel = ({ queue }) => (queue === "failed" ? "Reported" : `Retry in ${queue}`);

function stop(kind, label, { name, depth, oldest_seconds: oldest }, properties = {}) {
  const note = depth === null ? "no such topic" : oldest === null ? (depth ? "" : "empty") : `oldest ${age(oldest)}`;
  return el(
    `${kind}.stop.${depth ? "loaded" : "idle"}`,
    { title: name, ...properties },
    el("span.label", label),
    el("strong", depth === null ? "–" : count(depth)),
    el("span.muted", note),
  );
}
