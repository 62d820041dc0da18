// Each action shows what it would do, and does it only when that is confirmed.
import { ask, sleep } from "./api.js";
import { button, count, counted, dialog, el, facts, sum, trouble } from "./dom.js";

const routeOf = (status) => `${status.topic}:${status.group}`;

// For one partition's row, or with null for the whole route.
export function pauseButton(status, row, refresh) {
  if (!status.has_handler) return null;
  const pausing = row ? row.state !== "paused" : !status.paused;
  const verb = pausing ? "Pause" : "Resume";
  return button(row ? `${verb}…` : `${verb} route…`, () => {
    const rows = row ? [row] : status.partitions;
    const { box, show, fail } = dialog("confirm", `${verb} ${row ? `partition ${row.partition}` : "the route"}`);
    const stops = row ? "New records of this partition wait; its retries go on." : "New records and retries wait.";
    const effect = pausing ? `${stops} The pause lasts through restarts.` : "Delivery goes on within a second.";
    const request = { route: routeOf(status), partition: row?.partition };
    const act = () => ask(verb.toLowerCase(), request).then(refresh).then(() => box.close(), fail);
    const scope = [
      ["Route", routeOf(status)],
      ["Partitions", count(rows.length)],
      ["Records waiting", count(sum(rows, ({ lag }) => lag))],
    ];
    show([el("p", effect), facts(scope)], button(verb, act, "primary"));
  });
}

export function skip(status, row, refresh) {
  const { box, show, fail } = dialog("confirm", `Skip in partition ${row.partition}`);
  const input = el("input", { value: row.oldest_offset, oninput: () => ready() });
  const field = el("label", "Offset, or a range such as 5..9", input);
  const request = (offsets, confirmed) => ask("skip", { route: routeOf(status), partition: row.partition, offsets, confirmed });
  const ready = (...outcome) => {
    show([field, outcome], button("Preview", () => preview(), "primary"));
    input.focus();
  };
  const preview = (offsets = input.value) =>
    request(offsets, false).then(({ unfinished }) => {
      if (offsets !== input.value) return;
      const effect = el("p", `${counted(unfinished, "unfinished record")} would move to the DLQ.`);
      const act = () => request(offsets, true).then(refresh).then(() => box.close(), fail);
      show([field, effect], button("Skip", act, "danger"));
    }, (error) => ready(trouble(error)));
  preview();
}

export async function settle(action, selection, refresh) {
  const replaying = action === "replay";
  const verb = replaying ? "Replay" : "Discard";
  const view = dialog("confirm", `${verb} dead letters`);
  const { show, fail } = view;
  show([el("p", "Counting…"), el("progress")]);
  try {
    const earlier = await ask("job");
    if (earlier?.running) return await follow(earlier, view, refresh, "An earlier one is still running.");
    const { account: figures, fixed } = await ask("settle", { ...selection, action });
    const rate = el("input", { type: "number", min: 1, placeholder: "no limit" });
    const run = () => {
      show(el("progress"), [], "Hide");
      ask("settle", { ...selection, ...fixed, action, rate: rate.valueAsNumber, confirmed: true })
        .then((job) => follow(job, view, refresh))
        .catch(fail);
    };
    const total = figures.replayed + figures.discarded;
    const effect = replaying
      ? "They are delivered again, with fresh attempts. Each comes late: its key may have had later records since."
      : "They no longer count as pending. They stay in the topic until it is purged.";
    show(
      [el("p", effect), account(figures, replaying), replaying && el("label", "Most records a second", rate)],
      total > 0 && button(`${verb} ${count(total)}`, run, replaying ? "primary" : "danger"),
    );
  } catch (error) {
    fail(error);
  }
}

async function follow(job, { show, fail }, refresh, note) {
  const [progress, figures] = [el("progress"), el("div")];
  show([note && el("p", note), progress, figures], button("Stop", () => ask("stop").catch(fail), "danger"), "Hide");
  while (job.running) {
    Object.assign(progress, { max: job.progress[1] || 1, value: job.progress[0] });
    figures.replaceChildren(account(job.account, job.replaying));
    await sleep(200);
    job = await ask("job");
  }
  const ending = job.account.complete ? "Done." : "Stopped. The rest is still pending.";
  const outcome = job.failure ? trouble(new Error(job.failure)) : el("p", ending);
  show([outcome, account(job.account, job.replaying)], [], "Close");
  refresh();
}

function account(figures, replaying) {
  const done = replaying ? "replayed" : "discarded";
  const rare = (number) => number > 0 && count(number);
  return facts([
    ["Selected", count(figures.selected)],
    [figures.preview ? `Would be ${done}` : done[0].toUpperCase() + done.slice(1), count(figures[done])],
    ["Already settled", count(figures.already_settled)],
    ["Could not be fetched", replaying && count(figures.not_fetched)],
    ["Too large", rare(figures.too_large)],
    ["Of another route", rare(figures.other_topic)],
  ]);
}
