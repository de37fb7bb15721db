// Numbers and times, for people.

let clockError = 0;

/** The controller's clock counts, and not this machine's. */
export const setClock = (seconds) => (clockError = seconds - Date.now() / 1000);
export const now = () => Date.now() / 1000 + clockError;

const grouped = new Intl.NumberFormat("en");
export const count = (number) => grouped.format(number);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (items, part) => items.reduce((total, item) => total + part(item), 0);

export const memory = (mib) => (mib < 1024 ? `${mib} MiB` : `${count(Math.round(mib / 102.4) / 10)} GiB`);

/** The two largest units, as in `2h 5m`. */
export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "m"], [whole % 60, "s"]];
  const first = parts.findIndex(([amount]) => amount >= 1);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount >= 1);
  return shown.map(([amount, unit]) => Math.floor(amount) + unit).join(" ") || "0s";
}

export function latency(nanoseconds) {
  const [size, unit] = [[1e9, "s"], [1e6, "ms"]].find(([size]) => nanoseconds >= size) ?? [1e3, "µs"];
  return `${(nanoseconds / size).toFixed(nanoseconds < 10 * size ? 1 : 0)} ${unit}`;
}

const formats = (options) => {
  const format = new Intl.DateTimeFormat("en-GB", options);
  return (seconds) => format.format(seconds * 1000);
};
export const clock = formats({ hour: "2-digit", minute: "2-digit" });
export const day = formats({ day: "numeric", month: "short" });
export const moment = (seconds) => `${day(seconds)}, ${clock(seconds)}`;
export const soon = (seconds) => (seconds - now() < 1 ? "at once" : `in ${duration(seconds - now())}`);

/** The GPUs among some generic resources. */
export const gpus = (gres, key = "count") => sum(gres, (each) => (each.name === "gpu" ? each[key] : 0));

/** Those that a job has, or else those that it asks for. */
export function gpusOf(job) {
  if (job.allocation.length) return sum(job.allocation, (share) => gpus(share.gres));
  const times = { job: 1, node: job.size.nodes, task: job.size.tasks };
  return sum(job.request.gres, (each) => gpus([each]) * times[each.per]);
}
