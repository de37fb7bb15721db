// The plugins that are loaded, how fast they are, and where shadows disagree.

import { get, paced } from "./api.js";
import { badge, byId, h, show } from "./dom.js";
import { count, counted, latency, moment, sum } from "./words.js";

const DIFFERENCES = 8;

let [plugins, figures] = [[], []];

function row({ name, kind, version, digest, state, nodes, faults, last_fault }) {
  const called = { active: name, trial: name, shadow: `${name} (shadow)` }[state];
  const own = figures.filter((each) => each.plugin === called && each.calls > 0);
  // One that runs both on the controller and on nodes shows the worse.
  const worst = (key) => h("td.number", {}, own.length ? latency(Math.max(...own.map((each) => each[key]))) : "");
  return h(
    "tr",
    { "data-plugin": name },
    h("td", {}, h("strong", {}, name)),
    h("td", {}, kind),
    h("td", {}, version, " ", h("code.note", {}, digest.slice(0, 12))),
    h("td", {}, badge(state), nodes && h("span.note", {}, ` on ${nodes}`)),
    h("td.number", {}, own.length ? count(sum(own, (each) => each.calls)) : ""),
    ["median_ns", "p99_ns", "max_ns"].map(worst),
    h(last_fault ? "td.text.bad" : "td.note", { title: last_fault }, count(faults), last_fault && `: ${last_fault}`),
  );
}

function comparison({ candidate, compared, differing, differences }) {
  const line = ({ at, job, user, live, candidate }) =>
    h("tr", {}, [moment(at / 1000), job ?? "", user ?? "", live, candidate].map((text) => h("td.text", { title: text }, text)));
  const heading = h("tr", {}, ["When", "Job", "User", "Live", candidate.name].map((text) => h("th", {}, text)));
  const verdict = h("span.note", {}, `differs on ${count(differing)} of ${counted(compared, "job")}`);
  const table = h("table", {}, h("thead", {}, heading), h("tbody", {}, differences.toReversed().map(line)));
  return h("div.scroll", {}, h("h3", {}, `${candidate.name}, in the shadow `, verdict), differences.length > 0 && table);
}

const draw = () => show(byId("loaded"), plugins.filter(({ state }) => state !== "available").map(row));

async function load() {
  const [{ stats }, { comparisons }] = await Promise.all([get("plugins/stats"), get("plugins/diff", { limit: DIFFERENCES })]);
  figures = stats;
  byId("plugin-note").textContent = "";
  show(byId("shadows"), comparisons.map(comparison));
  draw();
}

export const refresh = paced(load, 2000, (error) => {
  byId("plugin-note").textContent = error.status === 403 ? "Times and differences are for administrators." : error.message;
});

export function list(all) {
  plugins = all;
  draw();
  refresh.soon();
}
