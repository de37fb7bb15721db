// Running and planned jobs over time, by partition.

import { get, paced } from "./api.js";
import { byId, choice, h, percent, show } from "./dom.js";
import { clock, count, counted, day, gpusOf, moment, now } from "./words.js";

const HOUR = 3600;
/** The most of each kind. More could not be told apart. */
const LIMIT = 150;
const SPANS = [["1h", HOUR], ["6h", 6 * HOUR], ["24h", 24 * HOUR], ["7d", 168 * HOUR]];
const TICKS = new Map([[HOUR, HOUR / 6], [6 * HOUR, HOUR], [24 * HOUR, 4 * HOUR], [168 * HOUR, 24 * HOUR]]);
/** The share of the span that lies before now. */
const PAST = 0.125;
/** A plan is made from whole seconds, so a job may seem to begin just before the last one ends. */
const SLACK = 2;

let [jobs, chosenSpan] = [[], null];

const endOf = ({ time }) => (time.limit === null ? Infinity : (time.end ?? time.start + time.limit));

/** The shortest that shows most of the jobs to their ends. */
function fittingSpan() {
  const ends = jobs.map(endOf).filter(Number.isFinite).sort((a, b) => a - b);
  const reach = (ends[Math.floor(ends.length / 2)] ?? 0) - now();
  return (SPANS.find(([, span]) => span * (1 - PAST) >= reach) ?? SPANS.at(-1))[1];
}

/** Each job goes in the lane that came free last before its start, and so follows the job that it waits for. */
function pack(members) {
  const lanes = [];
  for (const job of members) {
    const free = lanes.filter((lane) => endOf(lane.at(-1)) <= job.time.start + SLACK);
    const lane = free.sort((a, b) => endOf(b.at(-1)) - endOf(a.at(-1)))[0];
    if (lane) lane.push(job);
    else lanes.push([job]);
  }
  return lanes;
}

function draw() {
  const span = chosenSpan ?? fittingSpan();
  const from = now() - span * PAST;
  const at = (time) => percent(Math.max(0, time - from), span);
  const bar = (job) => {
    const [end, devices] = [endOf(job), gpusOf(job)];
    const title = [
      `${job.id} ${job.name}`,
      `${job.user}: ${counted(job.size.cpus, "CPU")}${devices ? `, ${counted(devices, "GPU")}` : ""}`,
      `${moment(job.time.start)} to ${Number.isFinite(end) ? moment(end) : "no limit"}`,
    ].join("\n");
    const style = `--from: ${at(job.time.start)}; --to: ${at(end)}`;
    const classes = `${job.state === "PENDING" ? "planned" : "started"}.${devices ? "gpu" : "busy"}`;
    return h(`button.run.${classes}`, { "data-job": job.id, title, style }, h("span", {}, job.name));
  };
  const partitions = Map.groupBy(jobs.filter((job) => job.time.start < from + span), (job) => job.partitions[0]);
  const groups = [...partitions.keys()].sort().map((name) => {
    const lanes = pack(partitions.get(name)).map((lane) => h("div.lane", {}, lane.map(bar)));
    return h("div.partition", {}, h("h3", { title: name }, name), h("div", { style: `--now: ${at(now())}` }, lanes));
  });
  show(byId("lanes"), groups.length ? groups : [h("p.empty", {}, "Nothing is running or planned in this time.")]);

  const [step, zone] = [TICKS.get(span), new Date().getTimezoneOffset() * 60];
  const first = Math.ceil((from - zone) / step) * step + zone;
  const isClear = (time) => Math.abs(time - now()) > span / 14 && time < from + span * 0.97;
  const ticks = Array.from({ length: span / step }, (_, index) => first + index * step).filter(isClear);
  const mark = (selector, time, label) => h(selector, { style: `left: ${at(time)}` }, label);
  const marks = ticks.map((time) => mark("span", time, step < 24 * HOUR ? clock(time) : day(time)));
  show(byId("axis"), [mark("strong", now(), "now"), ...marks]);
  press(span);
}

async function load() {
  const found = await Promise.all(["R,S", "PD"].map((state) => get("jobs", { state, order: "start", limit: LIMIT })));
  jobs = found.flatMap((each) => each.jobs);
  const cut = (each, what) => each.total > LIMIT && `the first ${LIMIT} of ${count(each.total)} ${what} jobs`;
  const cuts = [cut(found[0], "running"), cut(found[1], "planned")].filter(Boolean);
  byId("timeline-note").textContent = cuts.length ? `These are ${cuts.join(", and ")}.` : "";
  draw();
}

export const refresh = paced(load, 3000, (error) => error.status && (byId("timeline-note").textContent = error.message));

const press = choice(byId("spans"), SPANS, (span) => {
  chosenSpan = span;
  draw();
});
