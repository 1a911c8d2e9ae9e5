// The dashboard's entry point. One event stream updates the panels of events. The other panels are polled.

import { access, hasPermission, listenForToken, refreshCaller } from "./access.js";
import { ActivityChart } from "./activity.js";
import { Announcements } from "./announcements.js";
import { listenForApiKey, refreshAudit } from "./audit.js";
import { connection, setConnectionState } from "./connection.js";
import { EventList } from "./event_list.js";
import { Filters } from "./filters.js";
import { IncidentPanel } from "./incident_panel.js";
import { refreshPeers } from "./peers.js";
import { EventSelection } from "./selection.js";
import { followEventStream } from "./stream.js";
import { poll, throttle } from "./timers.js";
import { WorkPanel } from "./work_panel.js";
import { WORK_SOURCES } from "./work_sources.js";

// Important changes arrive as events, which trigger a refresh at once. Polling covers the others.
const PEER_POLL_INTERVAL_MS = 2000;
const POLL_INTERVAL_MS = 5000;
// However busy the node is, events trigger at most one refresh in this interval.
const MIN_REFRESH_INTERVAL_MS = 1000;
const WORK_KINDS = ["agent", "run", "task"];

const activity = new ActivityChart();
const announcements = new Announcements();
const incidentPanel = new IncidentPanel();
/** @type {EventList} */
const eventList = new EventList((event) => selection.selectEvent(event));
const selection = new EventSelection(eventList);
const eventPanels = [eventList, selection, new Filters(), incidentPanel, announcements];
const workPanels = WORK_SOURCES.map(
  (source) => new WorkPanel(source, (event) => selection.selectEvent(event)),
);
const { incidents } = incidentPanel;

/**
 * Return a function that schedules `refresh`, and poll it. Polling goes on with no stream, because a proxy may block
 * only the WebSocket.
 * @param {number} intervalMs
 * @param {() => Promise<unknown>} refresh
 */
function startRefreshing(intervalMs, refresh) {
  const scheduleRefresh = throttle(MIN_REFRESH_INTERVAL_MS, () => connection.state !== "ended" && refresh());
  poll(intervalMs, scheduleRefresh);
  access.addEventListener("change", scheduleRefresh);
  return scheduleRefresh;
}

const refreshStatus = startRefreshing(PEER_POLL_INTERVAL_MS, async () => {
  if (!hasPermission("read")) return;
  const peers = await refreshPeers();
  if (peers) incidents.setPeers(peers);
  for (const panel of eventPanels) panel.retryFailedLoad();
});
const refreshWork = startRefreshing(POLL_INTERVAL_MS, () =>
  Promise.all(workPanels.map((panel) => panel.refresh())),
);
startRefreshing(POLL_INTERVAL_MS, async () => {
  await refreshCaller().catch(() => undefined); // The other panels report the cause.
  if (hasPermission("read")) await Promise.all([refreshAudit(), announcements.refreshAudience()]);
});

let hasLoaded = false;

function loadPastEvents() {
  hasLoaded = true;
  for (const panel of eventPanels) panel.load();
}

listenForToken();
listenForApiKey();
followEventStream({
  opened(node, isResumed) {
    connection.nodeName = node;
    setConnectionState("live");
    incidents.recordReconnection();
    if (!isResumed) return loadPastEvents();
    refreshStatus();
    refreshWork();
  },
  events(events) {
    for (const panel of eventPanels) panel.addLiveEvents(events);
    activity.add(events.length);
    const ownEvents = events.filter(({ node }) => node === connection.nodeName);
    if (ownEvents.some(({ kind, type }) => kind === "mesh" && type !== "forward")) refreshStatus();
    if (ownEvents.some(({ kind, type }) => WORK_KINDS.includes(kind) || type === "forward")) refreshWork();
  },
  gap(reason) {
    for (const listener of [incidents, eventList, selection]) listener.addGap(reason);
  },
  failed(reason) {
    if (connection.state === "live") incidents.recordDisconnection(reason);
    setConnectionState("disconnected", reason);
    if (!hasLoaded && hasPermission("read")) loadPastEvents();
  },
  denied: () => setConnectionState("connecting"),
});
