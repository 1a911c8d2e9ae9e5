// The port's bus: its two rings, and the gap rule.
import { randomBytes, randomUUID } from "node:crypto";

const MAX_SUMMARY_CHARS = 280;

export function createFilter(query, nodeName) {
  const getNames = (key) => query.get(key)?.split(",").filter(Boolean) ?? [];
  const [kinds, types, skipped] = ["kind", "type", "skip"].map(getNames);
  const isLocal = query.get("origin") === "local";
  const fields = Object.entries({ agent: "agentId", node: "node", root: "rootId" }).filter(([key]) => query.get(key));
  const matchesType = (type) => !skipped.includes(type) && (!types.length || types.includes(type));
  const matches = (event) =>
    matchesType(event.type) &&
    (!kinds.length || kinds.includes(event.kind)) &&
    (!isLocal || event.node === nodeName) &&
    fields.every(([key, field]) => event[field] === query.get(key));
  const isUpstreamGap = (event) =>
    event.type === "feed:gap" && event.node === nodeName && !isLocal && [null, event.data.peer].includes(query.get("node"));
  return { isLocal, matches, isUpstreamGap };
}

class Ring {
  entries = [];
  newestEvicted = new Map(); // by everything that a filter can match, except the root

  add(entry, size) {
    this.entries.push(entry);
    this.trim(size);
  }

  trim(size) {
    for (const entry of this.entries.splice(0, Math.max(0, this.entries.length - size))) {
      const { node, kind, type, agentId } = entry.event;
      this.newestEvicted.set(JSON.stringify([node, kind, type, agentId]), entry);
    }
  }
}

export class Bus {
  boot = randomBytes(6).toString("hex");
  position = 0;
  listeners = new Set();
  lastGaps = new Map(); // the newest feed:gap about each peer, which outlasts the ring
  #all = new Ring();
  #own = new Ring();

  // `gapRuleOffset` is 0 in a correct port. With 1 it misses the loss of one event; with -1 it reports a false gap.
  constructor(nodeName, ringSize, gapRuleOffset) {
    Object.assign(this, { nodeName, ringSize, gapRuleOffset });
  }

  resize(ringSize) {
    this.ringSize = ringSize;
    for (const ring of [this.#all, this.#own]) ring.trim(ringSize);
  }

  getRing = (filter) => (filter.isLocal ? this.#own : this.#all);

  findEntry = (id) => [...this.#all.entries, ...this.#own.entries].findLast(({ event }) => event.id === id);

  listEvicted = (filter) => [...this.getRing(filter).newestEvicted.values()].filter(({ event }) => filter.matches(event) || filter.isUpstreamGap(event));

  hasGap = (filter, position) => this.listEvicted(filter).some((it) => it.position > position + this.gapRuleOffset);

  dispatch(event) {
    const entry = { position: ++this.position, event };
    this.#all.add(entry, this.ringSize);
    if (event.node === this.nodeName) this.#own.add(entry, this.ringSize);
    if (event.node === this.nodeName && event.type === "feed:gap") this.lastGaps.set(event.data.peer, entry);
    for (const listener of this.listeners) listener(entry);
  }

  publish(kind, type, text, fields = {}) {
    const id = randomUUID(), characters = [...text.replace(/\s+/g, " ").trim()];
    if (characters.length > MAX_SUMMARY_CHARS) characters.splice(MAX_SUMMARY_CHARS - 1, Infinity, "…");
    const event = { ...fields, id, rootId: fields.rootId ?? id, node: this.nodeName, kind, type, at: new Date().toISOString(), summary: characters.join("") };
    this.dispatch(event);
    return event;
  }

  publishPeerEvent = (type, peer, text = type, data = {}, fields = {}) =>
    this.publish("mesh", type, `peer ${peer} ${text}`, { ...fields, data: { peer, ...data } });
}
