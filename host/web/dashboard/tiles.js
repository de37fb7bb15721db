// The figures along the top.

import { byId, h, meter, show } from "./dom.js";
import { count, gpus, latency, sum } from "./words.js";

const tiles = { running: null, pending: null, cpus: null, gpus: null, nodes: null, pass: null };

function set(name, label, value, remark, bar) {
  const figure = h("p", {}, h("strong", {}, value), h("span.note", {}, remark));
  tiles[name] = h("div.card", { id: `${name}-tile` }, h("h2", {}, label), figure, bar);
}

const draw = () => show(byId("tiles"), Object.values(tiles).map((tile) => tile?.cloneNode(true)));

export function showStatistics({ running, pending, passes }) {
  set("running", "Running", count(running), running === 1 ? "job" : "jobs");
  set("pending", "Waiting", count(pending), pending === 1 ? "job" : "jobs");
  set("pass", "Scheduler pass", latency((1000 * passes.total_us) / (passes.count || 1)), "mean");
  draw();
}

export function showNodes(nodes) {
  const share = (name, label, part, whole, colour) =>
    set(name, label, count(part), `of ${count(whole)}`, meter(part, whole, colour));
  const inService = nodes.filter((node) => node.responding && !node.outage).length;
  const allGpus = sum(nodes, (node) => gpus(node.gres));
  share("cpus", "CPUs in use", sum(nodes, (node) => node.used_cpus), sum(nodes, (node) => node.cpus), "busy");
  share("gpus", "GPUs in use", sum(nodes, (node) => gpus(node.gres, "used")), allGpus, "gpu");
  share("nodes", "Nodes in service", inService, nodes.length, "plain");
  if (!allGpus) tiles.gpus = null;
  draw();
}
