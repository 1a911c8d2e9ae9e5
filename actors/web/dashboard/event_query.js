// Queries of events: the node applies them to past events, and the page to those from the live stream.

import { requestJson } from "./api.js";

/** @import { Envelope } from "../common/envelope.js" */
/** @typedef {Partial<Record<"text" | "kind" | "type" | "node" | "origin" | "root" | "since" | "until" | "before", string>>} EventQuery */
/** @typedef {{events: Envelope[], next?: string, lastGapAt?: string}} SearchResult */

// A shorter word, such as a small number, would be part of most generated ids.
const MIN_PARTIAL_ID_CHARS = 4;

/**
 * Yield the node's responses, until they contain `limit` events or the node has no older ones.
 * @param {EventQuery} query
 * @param {number} limit
 * @returns {AsyncGenerator<SearchResult>}
 */
export async function* searchEvents(query, limit) {
  // The node splits `kind` at commas, so a kind that contains one is searched for as text, and compared here.
  const commaKind = query.kind?.includes(",") && query.kind;
  const nodeQuery = commaKind ? { ...query, kind: "", text: query.text ?? commaKind } : query;
  for (let { before = "" } = query, remaining = limit; remaining > 0;) {
    /** @type {SearchResult} */
    const result = await requestJson("events/search", {
      query: { ...nodeQuery, before, limit: String(remaining) },
    });
    if (commaKind) result.events = result.events.filter(({ kind }) => kind === commaKind);
    yield result;
    if (!result.next) return;
    before = result.next;
    remaining -= result.events.length;
  }
}

/**
 * Return a predicate for live events. It must agree with `SearchQuery` in `actors/history/event_search.py`.
 * @param {EventQuery} query
 */
export function createPredicate({ text = "", kind, type, node, root, since, until, before }) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const [sinceMs, untilMs] = [since ? Date.parse(since) : -Infinity, until ? Date.parse(until) : Infinity];
  const types = type?.split(",");
  return (/** @type {Envelope} */ event) =>
    !before &&
    (!kind || event.kind === kind) &&
    (!types || types.includes(event.type)) &&
    (!node || event.node === node) &&
    (!root || event.rootId === root) &&
    (!since || Date.parse(event.at) > sinceMs) &&
    (!until || Date.parse(event.at) <= untilMs) &&
    (!words.length || containsWords(event, words));
}

/**
 * @param {Envelope} event
 * @param {string[]} words In lower case.
 */
function containsWords({ kind, type, agentId = "", summary, id, rootId, ref = "" }, words) {
  const prose = `${kind} ${type} ${agentId} ${summary}`.toLowerCase();
  const ids = ` ${id} ${rootId} ${ref} `.toLowerCase();
  return words.every(
    (word) =>
      prose.includes(word) || ids.includes([...word].length >= MIN_PARTIAL_ID_CHARS ? word : ` ${word} `),
  );
}
