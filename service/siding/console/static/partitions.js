import { pauseButton, skip } from "./actions.js";
import { age, badge, bar, button, count, el, live, moment, table } from "./dom.js";
import { heading } from "./routes.js";

export const partitionsPage = ({ route }) => live(route, draw);

function draw(status, refresh) {
  const most = Math.max(...status.partitions.map((row) => row.lag));
  const note = (row) =>
    row.paused_by ? `by ${row.paused_by}, ${moment(row.paused_at)}` : row.state === "held" && "the handler fails everything";
  const actions = (row) => [
    row.oldest_offset !== null && button("Skip…", () => skip(status, row, refresh)),
    !status.paused && pauseButton(status, row, refresh),
  ];
  const columns = [
    ["Partition", "fit", (row) => el("strong", String(row.partition))],
    ["State", "text", (row) => [badge(row.state), " ", el("span.muted", note(row))]],
    ["Lag", "number", (row) => count(row.lag)],
    ["", "chart", (row) => bar(row.lag, most)],
    ["Oldest offset", "number", (row) => String(row.oldest_offset ?? "–")],
    ["Age", "number", (row) => (row.oldest_seconds === null ? "–" : age(row.oldest_seconds))],
    ["Owner", "fit", (row) => (row.owner ? el("code", { title: row.owner }, `${row.host} …${row.owner.slice(-6)}`) : "–")],
    ["", "actions", actions],
  ];
  return [heading(status, refresh), table(columns, status.partitions), status.locks.length > 0 && locks(status, refresh)];
}

function locks(status, refresh) {
  const free = (lock) => skip(status, { partition: lock.partition, oldest_offset: lock.offset }, refresh);
  const columns = [
    ["Key", "text", (lock) => (lock.key === null ? "the whole partition" : el("code", lock.key.slice(0, 200)))],
    ["Partition", "number", (lock) => String(lock.partition)],
    ["Waiting", "number", (lock) => count(lock.waiting)],
    ["Blocked by offset", "number", (lock) => String(lock.offset)],
    ["Next try", "fit", (lock) => (lock.due_at === null ? "now" : moment(lock.due_at))],
    ["", "actions", (lock) => button("Skip…", () => free(lock))],
  ];
  return [el("h3", "Locked keys that hold the most records"), table(columns, status.locks)];
}
