// The queue. The controller searches and sorts it, and the page holds one screenful however long it is.

import { get, paced } from "./api.js";
import { badge, byId, choice, h, meter, show } from "./dom.js";
import { count, duration, gpusOf, soon } from "./words.js";

const PAGE = 20;
const STATES = [
  ["Unfinished", "PD,R,S,CG"],
  ["Running", "R,S,CG"],
  ["Waiting", "PD"],
  ["Ended", "CD,CA,F,TO,NF,OOM,DL,PR"],
];
const REASONS = {
  None: "Not yet considered",
  Priority: "Behind other jobs",
  Resources: "Waits for resources",
  Licenses: "Waits for licences",
  Dependency: "Waits for another job",
  DependencyNeverSatisfied: "Its dependency failed",
  BeginTime: "Waits for its begin time",
  JobHeldUser: "Held by its owner",
  JobHeldAdmin: "Held by an administrator",
  JobArrayTaskLimit: "At the array's limit",
  PartitionDown: "Its partition is down",
  ReqNodeNotAvail: "Its nodes are out of service",
};

let asked = { search: "", state: STATES[0][1], offset: 0 };

function whereOrWhy({ state, node_list, note, reason, time }) {
  if (state !== "PENDING") return [node_list, reason !== "None" && h("span.note", {}, ` ${note ?? reason}`)];
  return [note ?? REASONS[reason] ?? reason, time.start && h("span.note", {}, ` · starts ${soon(time.start)}`)];
}

function timeOf({ state, time }) {
  const limit = time.limit === null ? "no limit" : duration(time.limit);
  if (state === "PENDING") return [h("span.note", {}, limit)];
  return [meter(time.elapsed, time.limit, "busy"), duration(time.elapsed), h("span.note", {}, ` / ${limit}`)];
}

function row(job) {
  const text = (value) => h("td.text", { title: value }, value);
  const tasks = job.array?.count > 1 && h("span.note", {}, ` × ${count(job.array.count)}`);
  return h(
    "tr",
    { "data-job": job.id },
    h("td.text", {}, h("button.plain", {}, job.id)),
    text(job.name),
    text(job.user),
    text(job.partitions.join(", ")),
    h("td", {}, badge(job.state), tasks),
    h("td.number", {}, count(job.size.cpus)),
    h("td.number", {}, gpusOf(job) || ""),
    h("td", {}, timeOf(job)),
    h("td.text", {}, whereOrWhy(job)),
  );
}

const say = (words) => show(byId("jobs"), [h("tr", {}, h("td.empty", { colspan: 9 }, words))]);

async function load() {
  const query = asked;
  const { total, jobs } = await get("jobs", { ...query, order: "queue", limit: PAGE });
  if (query !== asked) return;
  if (query.offset && !jobs.length) return ask({ offset: Math.max(0, Math.ceil(total / PAGE) - 1) * PAGE });
  if (jobs.length) show(byId("jobs"), jobs.map(row));
  else say(query.search ? "No job matches." : "There are no such jobs now.");
  const last = query.offset + jobs.length;
  byId("range").textContent = total ? `${count(query.offset + 1)}–${count(last)} of ${count(total)}` : "";
  [byId("previous").disabled, byId("next").disabled] = [query.offset === 0, last >= total];
}

export const refresh = paced(load, 1000, (error) => error.status && say(error.message));

function ask(change) {
  asked = { ...asked, offset: 0, ...change };
  refresh.now();
}

export function search(words) {
  byId("search").value = words;
  ask({ search: words });
  byId("queue").scrollIntoView();
}

choice(byId("states"), STATES, (state) => ask({ state }));
byId("search").addEventListener("input", ({ target }) => ask({ search: target.value.trim() }));
byId("previous").addEventListener("click", () => ask({ offset: Math.max(0, asked.offset - PAGE) }));
byId("next").addEventListener("click", () => ask({ offset: asked.offset + PAGE }));
