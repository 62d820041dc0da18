import { ask, keepToken, link } from "./api.js";
import { el, fill, trouble } from "./dom.js";
import { lettersPage } from "./letters.js";
import { partitionsPage } from "./partitions.js";
import { routesPage } from "./routes.js";

const PAGES = {
  routes: ["Routes", routesPage],
  partitions: ["Partitions", partitionsPage],
  letters: ["Dead letters", lettersPage],
};
const [nav, picker, main] = ["nav", "#route", "main"].map((selector) => document.querySelector(selector));

async function show() {
  keepToken();
  const routes = await ask("routes");
  const [name, query] = location.hash.slice(1).split("?");
  const page = Object.hasOwn(PAGES, name) ? name : "routes";
  const fields = Object.fromEntries(new URLSearchParams(query));
  const route = routes.includes(fields.route) ? fields.route : routes[0];

  const tab = ([id, [title]]) => el("a", { href: link(id, { route }), ariaCurrent: id === page ? "page" : null }, title);
  fill(nav, Object.entries(PAGES).map(tab));
  fill(picker, routes.map((name) => el("option", { value: name, selected: name === route }, name)));
  picker.hidden = page === "routes";
  picker.onchange = () => (location.hash = link(page, { route: picker.value }));
  document.title = `${PAGES[page][0]} · Siding`;
  fill(main, PAGES[page][1]({ ...fields, route }, routes));
}

const navigate = () => show().catch((error) => fill(main, trouble(error)));
addEventListener("hashchange", navigate);
navigate();
