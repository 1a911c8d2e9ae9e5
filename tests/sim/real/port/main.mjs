// A port of the mesh node: `node main.mjs CONFIG [GAP_RULE_OFFSET]`. It has the feed, health probes, and tasks for echo agents.
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { createServer, request as createRequest } from "node:http";
import { json, text } from "node:stream/consumers";
import { Bus, createFilter } from "./bus.mjs";
import { Driver } from "./driver.mjs";

const [configPath, gapRuleOffset = 0] = process.argv.slice(2);
const CARD_PATH = "/.well-known/agent-card.json", MAX_PROBE_FAILURES = 3, MAX_ANNOUNCEMENT_CHARS = 2000;

const readJson = (path) => JSON.parse(readFileSync(path));
let config = readJson(configPath);
const { name, bind, dataDir } = config.node, positionsPath = `${dataDir}/positions.json`;
const bus = new Bus(name, config.events.ringSize, Number(gapRuleOffset));
const peerHealth = new Map();
const node = {
  bus,
  drivers: new Map(),
  positions: existsSync(positionsPath) ? readJson(positionsPath) : {},
  get config() {
    return config;
  },
  getPeer: (peerName) => config.mesh.peers.find((peer) => peer.name === peerName),
  savePosition(peerName, position) {
    node.positions[peerName] = position;
    writeFileSync(`${positionsPath}.new`, JSON.stringify(node.positions));
    renameSync(`${positionsPath}.new`, positionsPath);
  },
};

function callPeer(peer, path, body, signal) {
  const { promise, resolve, reject } = Promise.withResolvers();
  const options = { agent: false, signal, method: body ? "POST" : "GET", headers: { authorization: `Bearer ${peer.token}`, "content-type": "application/json" } };
  createRequest(peer.url + path, options, (response) => (response.statusCode === 200 ? resolve(json(response)) : reject(new Error(`status ${response.resume().statusCode}`))))
    .on("error", reject)
    .end(body && JSON.stringify(body));
  return promise;
}

async function probePeer(peer) {
  const health = peerHealth.getOrInsert(peer.name, { healthy: false, failureCount: 0, skills: [] });
  try {
    const card = await callPeer(peer, CARD_PATH, undefined, AbortSignal.timeout(Math.ceil(config.mesh.healthCheck.timeout * 1000)));
    const skills = card.skills.map(({ id }) => id).sort();
    if (!health.healthy) bus.publishPeerEvent("recovered", peer.name);
    else if (skills.join() !== health.skills.join()) bus.publishPeerEvent("skills-changed", peer.name);
    Object.assign(health, { healthy: true, failureCount: 0, skills });
  } catch {
    if (++health.failureCount === MAX_PROBE_FAILURES && health.healthy) {
      health.healthy = false;
      bus.publishPeerEvent("lost", peer.name);
    }
  }
}

function probePeers() {
  config.mesh.peers.forEach(probePeer);
  setTimeout(probePeers, config.mesh.healthCheck.interval * 1000);
}

function updateDrivers() {
  const followed = config.mesh.feed.enabled ? config.mesh.peers.map((peer) => peer.name) : [];
  for (const [peerName, driver] of node.drivers) if (driver.isRunning && !followed.includes(peerName)) driver.stop();
  for (const peerName of followed) {
    const driver = node.drivers.getOrInsertComputed(peerName, () => new Driver(node, peerName));
    if (!driver.isRunning) driver.start();
  }
}

function reloadConfig() {
  const getPeerNames = () => new Set(config.mesh.peers.map((peer) => peer.name)), previous = getPeerNames();
  config = readJson(configPath);
  bus.resize(config.events.ringSize);
  for (const peerName of previous.difference(getPeerNames())) bus.publishPeerEvent("removed", peerName);
  for (const peerName of getPeerNames().difference(previous)) bus.publishPeerEvent("added", peerName);
  updateDrivers();
  return [200, { ok: true }];
}

function listRecentEvents({ query }) {
  const filter = createFilter(query, name), since = query.get("since"), limit = Number(query.get("limit"));
  const sinceMs = /^\d{4}-\d\d-\d\dT/.test(since) ? Date.parse(since) : null, sinceEntry = bus.findEntry(since);
  const isAfter = ({ position, event }) => (sinceMs ? Date.parse(event.at) > sinceMs : position > (sinceEntry?.position ?? 0));
  const lastGaps = query.get("type") === "feed:gap" ? bus.lastGaps.values() : [];
  const entries = [...new Set([...lastGaps, ...bus.getRing(filter).entries])].filter(isAfter).sort((a, b) => a.position - b.position);
  const isStartLost = since && (sinceMs ? sinceMs < performance.timeOrigin : !sinceEntry);
  const gap = isStartLost || (since && bus.listEvicted(filter).some(isAfter)) || entries.some(({ event }) => filter.isUpstreamGap(event)) || undefined;
  const events = entries.map(({ event }) => event).filter(filter.matches);
  const omitted = since && limit >= 1 && events.length > limit ? events.length - limit : undefined;
  return [200, { events: limit >= 1 ? events.slice(-limit) : events, gap, omitted }];
}

function streamEvents({ query, request, response }) {
  const headers = { "content-type": "text/event-stream" };
  if (query.get("format") !== "envelope") {
    response.writeHead(200, headers).write(`event: status\ndata: ${JSON.stringify({ node: name, agents: Object.keys(config.agents).length, active: [], mesh: [] })}\n\n`);
    return;
  }
  const filter = createFilter(query, name), formatCursor = (position) => `${bus.boot}.${position}`;
  const cursor = request.headers["last-event-id"] || query.get("cursor") || formatCursor(bus.position);
  const isNamed = ["start", "boot"].includes(cursor);
  const [, boot, digits] = (isNamed ? formatCursor(0) : cursor).match(/^([0-9a-f]{12})\.(\d+)$/) ?? [];
  if (!boot) return [400, { error: "invalid cursor" }];
  const position = boot === bus.boot ? Number(digits) : 0, { entries } = bus.getRing(filter);
  const beforeOldest = (entries[0]?.position ?? 1) - 1;
  const gap = boot !== bus.boot ? "restarted" : cursor !== "start" && bus.hasGap(filter, position) && "evicted";
  const writeFrame = (framePosition, type, data) => response.write(`id: ${formatCursor(framePosition)}\nevent: ${type}\ndata: ${JSON.stringify(data)}\n\n`);
  const sendEntry = ({ position: eventPosition, event }) => {
    const isSelected = filter.matches(event);
    if (filter.isUpstreamGap(event)) writeFrame(eventPosition - isSelected, "gap", { reason: "upstream", peer: event.data.peer });
    if (isSelected) writeFrame(eventPosition, "envelope", event);
  };

  response.writeHead(200, { ...headers, "x-agentx-feed": "1", "x-feedmesh-feed": "1" });
  response.write(`: feed ${name}\nid: ${isNamed ? formatCursor(cursor === "start" ? beforeOldest : 0) : cursor}\nevent: cursor\ndata\n\n`);
  if (gap) writeFrame(Math.max(position, beforeOldest), "gap", { reason: gap });
  entries.filter((entry) => entry.position > position).forEach(sendEntry);
  bus.listeners.add(sendEntry);
  const sendHeartbeat = () => (isAuthorized(request) ? response.write(`: ping\nid: ${formatCursor(bus.position)}\n\n`) : response.end());
  const heartbeat = setInterval(sendHeartbeat, config.mesh.feed.heartbeat * 1000);
  response.on("close", () => (bus.listeners.delete(sendEntry), clearInterval(heartbeat)));
}

function publishAnnouncement({ body: { text, by } }) {
  if (typeof text !== "string" || !text.trim() || text.length > MAX_ANNOUNCEMENT_CHARS) return [400, { error: "invalid text" }];
  const agentId = Object.hasOwn(config.agents, by) ? by : undefined;
  return [200, { ok: true, event: bus.publish("announce", "announce", by && !agentId ? `${by}: ${text}` : text, { agentId }) }];
}

function publishEvents({ body }) {
  const drafts = body.events ?? [body];
  if (drafts.some(({ kind, type }) => !kind || !type || ["mesh", "run", "audit"].includes(kind))) return [400, { error: "invalid kind or type" }];
  return [200, { ids: drafts.map(({ kind, type, summary = "", ...fields }) => bus.publish(kind, type, summary, fields).id) }];
}

function forwardTask(peer, { agent, message, context, rootId, parentEventId, via = [] }) {
  const forward = bus.publishPeerEvent("forward", peer.name, "forward", {}, { agentId: agent, rootId, parentId: parentEventId });
  return callPeer(peer, "/task", { agent, message, context, rootId: forward.rootId, parentEventId: forward.id, via: [...via, name] });
}

async function runTask({ body }) {
  const { agent, message, context = {}, rootId, parentEventId, via = [] } = body;
  if (!agent || !message) return [400, { error: "agent and message are required" }];
  if (!Object.hasOwn(config.agents, agent)) {
    const peer = config.mesh.peers.find((it) => !via.includes(it.name) && peerHealth.get(it.name)?.healthy && peerHealth.get(it.name).skills.includes(agent));
    return peer ? [200, await forwardTask(peer, body)] : [500, { content: "", error: `unknown agent ${agent}` }];
  }
  const fields = { agentId: agent, ref: body.idempotencyKey ?? randomUUID() }, data = { channel: context.channel, chatId: context.chatId };
  const started = bus.publish("agent", "task:started", `${agent} started`, { ...fields, rootId, parentId: rootId && parentEventId, data });
  bus.publish("agent", "task:completed", `${agent} completed`, { ...fields, rootId: started.rootId, parentId: started.id, data: { status: "ok" } });
  return [200, { content: message, duration: 0 }];
}

const listAgents = () => Object.keys(config.agents).map((id) => ({ id, name: id, description: "", tags: [] }));
const publicRoutes = {
  [`GET ${CARD_PATH}`]: () => [200, { name, description: "", url: `http://${bind}`, version: "1", capabilities: { streaming: true }, skills: listAgents(), channels: [] }],
  "GET /health": () => [200, { status: "ok", node: { id: name, name }, uptime: process.uptime(), agents: listAgents(), crons: [], mesh: [] }],
};
const routes = {
  ...publicRoutes,
  "GET /events": streamEvents,
  "GET /events/recent": listRecentEvents,
  "GET /mesh": () => [200, config.mesh.peers.map((peer) => ({ peer: peer.name, peerUrl: peer.url, healthy: peerHealth.get(peer.name)?.healthy ?? false }))],
  "POST /events/publish": publishEvents,
  "POST /mesh/announce": publishAnnouncement,
  "POST /mesh/task": async ({ body }) => [200, { response: (await forwardTask(node.getPeer(body.peer), body)).content }],
  "POST /reload": reloadConfig,
  "POST /task": runTask,
};

const isAuthorized = ({ headers }) =>
  headers.authorization
    ? [config.auth.token, ...config.mesh.peers.map((peer) => peer.token)].some((token) => headers.authorization === `Bearer ${token}`)
    : !headers["x-forwarded-for"];

async function handleRequest(request, response) {
  const { pathname, searchParams: query } = new URL(request.url, "http://node"), route = `${request.method} ${pathname}`;
  if (!(route in publicRoutes) && !isAuthorized(request)) return [401, { error: "invalid token" }];
  if (!(route in routes)) return [404, { error: "no such route" }];
  return routes[route]({ query, request, response, body: JSON.parse((await text(request)) || "{}") });
}

mkdirSync(dataDir, { recursive: true });
const { hostname, port } = new URL(`http://${bind}`);
createServer(async (request, response) => {
  const [status, body] = (await handleRequest(request, response).catch((error) => [500, { error: error.message }])) ?? [];
  if (status) response.writeHead(status, { "content-type": "application/json", "x-feedmesh-feed": "1" }).end(JSON.stringify(body));
}).listen(port, hostname, () => (probePeers(), updateDrivers()));
