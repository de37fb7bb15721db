// Signing in, and joining the stream of events to the views.

import { follow, get, token } from "./api.js";
import * as details from "./details.js";
import { byId } from "./dom.js";
import * as nodes from "./nodes.js";
import * as plugins from "./plugins.js";
import * as queue from "./queue.js";
import * as tiles from "./tiles.js";
import * as timeline from "./timeline.js";
import { setClock } from "./words.js";

/** Times run on, and reasons change, with no event. */
const TICK_MS = 10000;

let stream = null;

function setLink(state, cause = "") {
  Object.assign(byId("link"), { textContent: state, className: state, title: cause });
  document.querySelector("main").classList.toggle("stale", state === "reconnecting");
}

function refreshJobs() {
  [queue, timeline, details].forEach((view) => view.refresh.soon());
}

const handlers = {
  async open() {
    const { config, user, now } = await get("cluster");
    setClock(now);
    document.title = `${config.cluster} · Muster`;
    [byId("cluster").textContent, byId("user").textContent] = [config.cluster, user];
    [byId("sign-in").hidden, document.querySelector("main").hidden] = [true, false];
    setLink("live");
  },
  lost: (error) => setLink("reconnecting", error.message),
  layout(layout) {
    nodes.lay(layout);
    tiles.showNodes(nodes.all());
  },
  nodes(changed) {
    nodes.change(changed.nodes);
    tiles.showNodes(nodes.all());
    details.refresh.soon();
  },
  statistics({ statistics }) {
    tiles.showStatistics(statistics);
    refreshJobs();
  },
  plugins: (list) => plugins.list(list.plugins),
};

function signOut(cause) {
  stream?.abort();
  token.forget();
  byId("details").close();
  [byId("sign-in").hidden, document.querySelector("main").hidden] = [false, true];
  [byId("refusal").textContent, byId("user").textContent] = [cause, ""];
  setLink("");
}

/** A tab that nobody looks at asks for nothing. */
function connect() {
  stream?.abort();
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked) {
    token.set(linked);
    history.replaceState(null, "", location.pathname);
  }
  if (!token.get()) return signOut("");
  if (document.hidden) return;
  stream = new AbortController();
  follow("nodes,plugins,statistics", handlers, stream.signal).catch((error) => signOut(error.message));
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(byId("token").value.trim());
  byId("token").value = "";
  connect();
});
addEventListener("hashchange", connect);
document.addEventListener("visibilitychange", connect);
setInterval(() => {
  if (!stream || stream.signal.aborted) return;
  refreshJobs();
  plugins.refresh.soon();
}, TICK_MS);
connect();
