// The map of nodes, by switch. A change touches only the nodes that changed.

import { byId, h, percent, update } from "./dom.js";
import { counted, gpus } from "./words.js";

/** With more nodes than these they lose their names, and then shrink again. */
const [MAX_NAMED, MAX_LARGE] = [72, 800];
const MAX_PIPS = 8;

/** By name: the node, and its place on the map. */
const known = new Map();

export const all = () => [...known.values()].map(({ node }) => node);
export const named = (name) => known.get(name)?.node;

/** The names in a host list such as `n[01-04,7],login`. */
function expand(list) {
  const spell = (pattern) => {
    const [, before, ranges, after] = pattern.match(/^(.*?)\[(.*?)\](.*)$/) ?? [];
    if (ranges === undefined) return [pattern];
    const numbers = ranges.split(",").flatMap((range) => {
      const [first, last = first] = range.split("-");
      return Array.from({ length: last - first + 1 }, (_, at) => String(+first + at).padStart(first.length, "0"));
    });
    return numbers.flatMap((number) => spell(before + number + after));
  };
  return (list.match(/(?:[^,[]|\[.*?\])+/g) ?? []).flatMap(spell);
}

function tile(node) {
  const [total, used] = [gpus(node.gres), gpus(node.gres, "used")];
  const state = node.responding ? node.state.toLowerCase() : "down";
  const title = [
    `${node.name}: ${node.state.toLowerCase()}${node.responding ? "" : ", not responding"}`,
    `${node.used_cpus} of ${counted(node.cpus, "CPU")}`,
    total && `${used} of ${counted(total, "GPU")}`,
    node.outage?.reason,
  ].filter(Boolean).join("\n");
  const pips = Math.min(total, MAX_PIPS);
  const style = `--share: ${percent(node.used_cpus, node.cpus)}; --gpus: ${percent(used, total)}; --pips: ${pips}`;
  const attributes = { "data-node": node.name, "aria-label": title, title, style };
  return h(`button.node.${state}`, attributes, known.size <= MAX_NAMED && node.name, total > 0 && h("i"));
}

export function lay({ nodes, switches }) {
  known.clear();
  nodes.forEach((node) => known.set(node.name, { node }));
  const parents = new Map(switches.flatMap((above) => above.switches.map((name) => [name, above.name])));
  // A node that several switches have goes under the lowest, and of those the first.
  const lowestFirst = switches.toSorted((a, b) => a.level - b.level);
  const groups = lowestFirst.map(({ name, node_list }) => [name, expand(node_list)]);
  groups.push([switches.length ? "On no switch" : "", [...known.keys()]]);
  const boxes = groups.flatMap(([name, members]) => {
    const places = members.map((member) => known.get(member)).filter((place) => place && !place.element);
    if (!places.length) return [];
    const grid = h("div");
    places.forEach((place) => grid.append((place.element = tile(place.node))));
    const above = parents.has(name) && h("span.note", {}, `under ${parents.get(name)}`);
    return h("div.switch", { "data-switch": name }, name !== "" && h("h3", {}, name, " ", above), grid);
  });
  byId("map").className = nodes.length <= MAX_NAMED ? "named" : nodes.length <= MAX_LARGE ? "large" : "small";
  byId("map").replaceChildren(...boxes);
}

export function change(nodes) {
  for (const node of nodes) {
    const place = Object.assign(known.get(node.name), { node });
    update(place.element, tile(node));
  }
}
