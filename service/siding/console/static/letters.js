import { settle } from "./actions.js";
import { ask, link } from "./api.js";
import { ago, badge, bar, button, count, counted, dialog, el, empty, facts, fill, moment, sum, table, trouble } from "./dom.js";

const FIELDS = [
  ["error", "Error holds", "any text; * is a wildcard"],
  ["key", "Key", "text or 0x…"],
  ["cause", "Cause", "any"],
  ["since", "Since", "2h or ISO 8601"],
  ["until", "Until", "now"],
  ["topic", "Another tool's DLQ", "topic"],
];
const SHOWN_PROBLEMS = 20;

export function lettersPage(fields) {
  const selection = { route: fields.route, all: Boolean(fields.all) };
  for (const [name] of FIELDS) selection[name] = fields[name] ?? "";
  const results = el("div.stack");
  const refresh = async () => {
    if (!results.isConnected) return;
    fill(results, el("section.card", empty("Reading the DLQ…")));
    fill(results, await ask("search", selection).then((found) => draw(found, selection, refresh), trouble));
  };
  queueMicrotask(refresh);
  return [searchForm(selection, refresh), results];
}

function searchForm(selection, refresh) {
  const { route } = selection;
  const onsubmit = (event) => {
    event.preventDefault();
    const target = link("letters", { route, ...Object.fromEntries(new FormData(event.target)) });
    if (target === location.hash) refresh();
    else location.hash = target;
  };
  const field = ([name, title, placeholder]) =>
    el(`label.${name}`, title, el("input", { name, placeholder, value: selection[name], autocomplete: "off" }));
  return el(
    "form.card.search",
    { onsubmit },
    FIELDS.map(field),
    el("label.check", el("input", { type: "checkbox", name: "all", checked: selection.all }), "Settled too"),
    el("button.primary", "Search"),
  );
}

function draw({ problems, letters, ends }, selection, refresh) {
  if (!problems.length) return el("section.card", empty(`No ${selection.all ? "" : "pending "}dead letter matches.`));
  const total = sum(problems, (problem) => problem.count);
  const narrowed = ({ cause, error }) => link("letters", { ...selection, cause, error });
  const problemColumns = [
    ["Count", "number", (row) => el("strong", count(row.count))],
    ["", "chart", (row) => bar(row.count, problems[0].count)],
    ["Cause", "fit", (row) => badge(row.cause || "unknown")],
    ["Error", "cut", (row) => el("a.mono", { href: narrowed(row), title: row.error }, row.error || "(no text)")],
    ["First seen", "number", (row) => ago(row.first_seen)],
    ["Last seen", "number", (row) => ago(row.last_seen)],
  ];
  const letterColumns = [
    ["ID", "fit", (row) => button(row.id, () => detail(row.id, selection, refresh), "link")],
    ["Dead", "fit", (row) => ago(row.dead_at)],
    ["Origin", "fit", (row) => el("code", { title: row.topic }, `${row.partition}@${row.offset}`)],
    ["Key", "key", (row) => bytes(row.key)],
    ["Cause", "fit", (row) => [badge(row.cause || "unknown"), " ", row.state !== "pending" && badge(row.state)]],
    ["Error", "cut", (row) => el("span.mono", row.error)],
    ["Attempts", "number", (row) => String(row.attempts)],
  ];
  const hidden = problems.length - SHOWN_PROBLEMS;
  return [
    el(
      "section.card.problems",
      el(
        "div.heading",
        el("h2", counted(total, "dead letter"), el("span.muted", ` in ${counted(problems.length, "group")}`)),
        el("span.gap"),
        settleButtons({ ...selection, ends }, refresh),
      ),
      table(problemColumns, problems.slice(0, SHOWN_PROBLEMS)),
      hidden > 0 && empty(`and ${counted(hidden, "smaller group")}`),
    ),
    el(
      "section.card.letters",
      el("div.heading", el("h2", total > letters.length ? `The newest ${letters.length}` : "Newest first")),
      table(letterColumns, letters),
    ),
  ];
}

const settleButtons = (selection, refresh) => [
  button("Discard…", () => settle("discard", selection, refresh)),
  button("Replay…", () => settle("replay", selection, refresh), "primary"),
];

const bytes = ({ format, text }) => (text ? el("code", text) : el("em.muted", format === "null" ? "null" : "empty"));

async function detail(id, { route, topic }, refresh) {
  const { box, show, fail } = dialog("drawer", `Dead letter ${id}`);
  show(el("progress"), [], "Close");
  const letter = await ask("letter", { route, topic, id }).catch(fail);
  if (!letter) return;
  const { payload } = letter;
  const history = facts([
    ["State", badge(letter.state)],
    ["Origin", el("code", `${letter.topic}/${letter.partition}@${letter.offset}`)],
    ["Written", moment(letter.timestamp)],
    ["First failed", letter.first_failed_at && moment(letter.first_failed_at)],
    ["Dead", moment(letter.dead_at)],
    ["Cause", letter.cause && badge(letter.cause)],
    ["Reason", letter.reason],
    ["Attempts", String(letter.attempts)],
    ["Replays", letter.replays > 0 && String(letter.replays)],
    ...letter.decisions.map(({ action, by, at }) => [action, `by ${by}, ${moment(at)}`]),
    ["Key", payload && bytes(payload.key)],
  ]);
  const content = payload
    ? [
        payload.headers.length > 0 && el("h3", "Headers"),
        payload.headers.map(([name, value]) => el("p.header", el("code.muted", `${name}: `), bytes(value))),
        el("h3", "Value", el("span.muted", ` ${payload.value.format}, ${counted(payload.bytes, "byte")}`)),
        payload.undecoded && el("p.muted", `Not decoded: ${payload.undecoded}`),
        payload.value.text && el("pre.value", payload.value.text),
      ]
    : trouble(new Error("This is a stub, and its origin is no longer in Kafka."));
  const closeAndRefresh = () => (box.close(), refresh());
  show(
    [history, letter.error && [el("h3", "Error"), el("pre", letter.error)], content],
    settleButtons({ route, topic, id, all: letter.state !== "pending" }, closeAndRefresh),
    "Close",
  );
}
