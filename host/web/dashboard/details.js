// The panel that says all about one job or node.

import { get, paced } from "./api.js";
import { badge, byId, h, show } from "./dom.js";
import * as nodes from "./nodes.js";
import * as queue from "./queue.js";
import { count, counted, duration, gpusOf, memory, moment, soon } from "./words.js";

const panel = byId("details");
/** `{job}` or `{node}`, while the panel is open. */
let subject = null;

const facts = (pairs) =>
  h("dl", {}, pairs.filter(([, value]) => value).flatMap(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]));
const points = (items) => h("ul", {}, items.map((item) => h("li", {}, item)));
const when = (time) => time && moment(time);

function explanation({ causes, ahead, first_ahead, start, remedies }) {
  const others = first_ahead.flatMap((id) => [" ", h("button.plain", { "data-job": id }, id)]);
  return h(
    "div.why",
    {},
    h("h3", {}, "Why it waits"),
    points(causes),
    ahead > 0 && h("p", {}, `${counted(ahead, "job")} ahead of it, first`, others),
    h("p", {}, start ? `It should start ${soon(start)} (${moment(start)}).` : "No start can be foreseen yet."),
    remedies.length > 0 && h("h3", {}, "It would start sooner with"),
    remedies.length > 0 && points(remedies.map(({ change, start }) => (start ? `${change}: ${soon(start)}` : change))),
  );
}

function jobFacts(job) {
  const { size, time, request } = job;
  const sizes = [counted(size.nodes, "node"), counted(size.cpus, "CPU"), gpusOf(job) && counted(gpusOf(job), "GPU")];
  const exit = job.exit_signal ? `signal ${job.exit_signal}` : job.exit_code?.toString();
  return facts([
    ["State", badge(job.state)], ["Name", job.name], ["Comment", job.comment], ["Admin's comment", job.admin_comment],
    ["Note", job.note], ["User", job.user], ["Account", job.account], ["QOS", job.qos],
    ["Partition", job.partitions.join(", ")], ["Size", [...sizes, memory(size.memory_mib)].filter(Boolean).join(", ")],
    ["Nodes", job.node_list], ["Constraint", request.constraint], ["Dependency", job.dependency],
    ["Priority", count(job.priority)], ["Submitted", when(time.submit)],
    ["Started", job.node_list && when(time.start)], ["Elapsed", job.node_list && duration(time.elapsed)],
    ["Time limit", time.limit && duration(time.limit)], ["Exit", exit], ["Folder", job.work_dir], ["Output", job.stdout],
  ]);
}

async function drawJob(id, draw) {
  // An array's id may be shown cut short, and with its limit.
  const path = `jobs/${encodeURIComponent(id.replace(/_\[(\d+).*/, "_$1"))}`;
  const { jobs } = await get(path);
  const job = jobs.find((each) => each.id === id) ?? jobs[0];
  const waits = job.state === "PENDING";
  if (!waits || !byId("details-body").hasChildNodes()) draw([jobFacts(job)]);
  if (waits) draw([jobFacts(job), explanation((await get(`${path}/why`)).why)]);
}

function nodeFacts(node) {
  const resource = ({ name, model, used, count }) => [model ? `${name}:${model}` : name, `${used} of ${count} in use`];
  return facts([
    ["State", badge(node.state)], ["Connection", !node.responding && "It is not responding"],
    ["Reason", node.outage && `${node.outage.reason} (${node.outage.by}, ${moment(node.outage.since)})`],
    ["Problems", node.problems.length && points(node.problems)], ["Comment", node.comment],
    ["Jobs", node.running_jobs && h("button.plain", { "data-search": node.name }, counted(node.running_jobs, "job"))],
    ["CPUs", `${node.used_cpus} of ${node.cpus} in use`],
    ["Memory", `${memory(node.used_memory_mib)} of ${memory(node.memory_mib)} in use`],
    ...node.gres.map(resource),
    ["Partitions", node.partitions.join(", ")], ["Features", node.features.join(", ")], ["Processor", node.cpu_model],
    ["Load", node.load?.toFixed(2)], ["Power", node.watts && `${node.watts} W`], ["Version", node.version],
  ]);
}

async function load() {
  const shown = subject;
  const draw = (children) => shown === subject && show(byId("details-body"), children);
  if (shown?.job) await drawJob(shown.job, draw).catch((error) => draw([h("p.bad", {}, error.message)]));
  if (nodes.named(shown?.node)) draw([nodeFacts(nodes.named(shown.node))]);
}

export const refresh = paced(load, 3000);

document.addEventListener("click", ({ target }) => {
  const { job, node, search } = target.closest("[data-job], [data-node], [data-search]")?.dataset ?? {};
  if (search || target.id === "close") panel.close();
  if (search) queue.search(search);
  if (!job && !node) return;
  subject = { job, node };
  byId("details-title").textContent = job ? `Job ${job}` : `Node ${node}`;
  byId("details-body").replaceChildren();
  if (!panel.open) panel.showModal();
  refresh.now();
});
panel.addEventListener("close", () => !panel.open && (subject = null));
