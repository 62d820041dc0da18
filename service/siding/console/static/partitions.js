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
  return [heading(status, refresh), table(columns, status.partitions)];
}
