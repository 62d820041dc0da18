import { ask, sleep } from "./api.js";

// el("td.number", {title: "…"}, child, …). A child that is a string becomes text, never markup.
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const button = (text, onclick, kind = "plain") => el(`button.${kind}`, { type: "button", onclick }, text);
export const badge = (text, tone = text) => el("span.badge", { className: `badge ${TONES[tone] ?? ""}` }, text);
export const trouble = (error) => el("p.trouble", { role: "alert" }, error.message);
export const empty = (text) => el("p.empty", text);
export const facts = (pairs) => el("dl", pairs.map(([name, value]) => value && [el("dt", name), el("dd", value)]));

const TONES = {
  running: "good",
  replayed: "good",
  paused: "warn",
  pending: "warn",
  unavailable: "warn",
  throttled: "warn",
  timeout: "warn",
  held: "bad",
  stopped: "bad",
  unreachable: "bad",
  error: "bad",
  crash: "bad",
  rejected: "info",
  validation: "info",
  deserialization: "info",
};

// Each column is [title, class, row => content].
export function table(columns, rows) {
  const cells = (tag, content) => columns.map((column) => el(`${tag}.${column[1]}`, content(column)));
  const head = el("thead", el("tr", cells("th", ([title]) => title)));
  const body = el("tbody", rows.map((row) => el("tr", cells("td", ([, , read]) => read(row)))));
  return el("div.scroll", el("table", head, body));
}

export function bar(value, most) {
  const filled = el("span");
  filled.style.width = value ? `max(3px, ${(100 * value) / most}%)` : "0";
  return el("span.bar", filled);
}

export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);

export function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

export const moment = (ms) => new Date(ms).toLocaleString("sv");
export const ago = (ms) => el("time", { title: moment(ms) }, `${age((Date.now() - ms) / 1000)} ago`);

// A section that draws a route's status anew every two seconds, for as long as it is on the page.
export function live(route, draw) {
  const section = el("section.card", empty("Asking Kafka…"));
  const refresh = async () => {
    const content = await ask("status", { route }).then((status) => draw(status, refresh), trouble);
    const controls = () => [...section.querySelectorAll("a, button")];
    const focused = controls().indexOf(document.activeElement);
    fill(section, content);
    controls()[focused]?.focus({ preventScroll: true });
  };
  (async () => {
    do {
      if (!document.hidden && !section.matches(":active")) await refresh();
      await sleep(2000);
    } while (section.isConnected);
  })();
  return section;
}

export function dialog(kind, title) {
  const body = el("div.body");
  const footer = el("footer");
  const box = el(`dialog.${kind}`, { ariaLabel: title }, el("h2", title), body, footer);
  box.addEventListener("close", () => box.remove());
  document.body.append(box);
  box.showModal();
  const show = (content, actions = [], closing = "Cancel") => {
    fill(body, content);
    fill(footer, button(closing, () => box.close()), actions);
  };
  return { box, show, fail: (error) => show(trouble(error), [], "Close") };
}
