// Calls to the API. The token goes in a header and never in a cookie, so no other site can make use of it.

const RETRY_MS = 2000;
/** The server sends something every 15 seconds. */
const SILENCE_MS = 40000;
/** A view rests this many times as long as its last refresh took, so that it cannot keep a controller busy. */
const REST = 10;

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text),
  forget: () => sessionStorage.removeItem("token"),
};

const failure = (problem) => Object.assign(new Error(problem.detail), { status: problem.status });

async function call(path, query, signal) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  const headers = { Authorization: `Bearer ${encodeURIComponent(token.get())}` };
  const response = await fetch(`api/v1/${path}?${given}`, { headers, signal });
  if (!response.ok) throw failure(await response.json());
  return response;
}

export const get = async (path, query = {}) => (await call(path, query)).json();

/** Hands each event to the handler of its name, and connects again after any failure but a refused token. */
export async function follow(kinds, handlers, signal) {
  while (!signal.aborted) {
    try {
      await read(kinds, handlers, signal);
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) throw error;
      handlers.lost(error);
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function read(kinds, handlers, signal) {
  const silence = new AbortController();
  const response = await call("events", { kinds }, AbortSignal.any([signal, silence.signal]));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    await handlers.open();
    for (let rest = ""; ; ) {
      const timer = setTimeout(() => silence.abort(), SILENCE_MS);
      const { value, done } = await reader.read().finally(() => clearTimeout(timer));
      if (done) throw new Error("the controller hung up");
      const events = (rest + value).split("\n\n");
      rest = events.pop();
      for (const event of events) {
        const [, name, data] = event.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
        if (name === "error") throw failure(JSON.parse(data));
        if (name) handlers[name](JSON.parse(data));
      }
    }
  } finally {
    silence.abort();
  }
}

/** Runs `refresh` one at a time: `soon()` once it has rested, and `now()` at once, for what the user asked for. */
export function paced(refresh, leastRestMs, failed) {
  let [running, restedAt, due, timer] = [false, 0, null, null];
  const run = async () => {
    const began = performance.now();
    [running, due] = [true, null];
    await refresh().catch(failed);
    running = false;
    restedAt = performance.now() + Math.max(leastRestMs, REST * (performance.now() - began));
    if (due) ask(due);
  };
  const ask = (when) => {
    if (due !== "now") due = when;
    clearTimeout(timer);
    if (!running) timer = setTimeout(run, due === "now" ? 0 : restedAt - performance.now());
  };
  return { soon: () => ask("soon"), now: () => ask("now") };
}
