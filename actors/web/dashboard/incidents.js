// Losses and outages. They are state, kept by subject, so no filter or traffic can hide one.

import { formatDuration } from "../common/format.js";
import { formatTime, getNodeDate } from "./clock.js";
import { connection } from "./connection.js";

/** @import { Envelope } from "../common/envelope.js" */
/** @import { Peer } from "./peers.js" */
/**
 * @typedef {object} Incident
 * @property {string} at
 * @property {"loss" | "outage" | "ended outage"} type
 * @property {string} text
 */
/** @typedef {{at: string, type: string, reason: string}} LinkChange `type` is "feed:down" or "feed:up". */

/** A subject, such as the gaps of one feed, keeps this many incidents, which bounds the memory of an open page. */
export const MAX_INCIDENTS_PER_SUBJECT = 100;
// Peers choose what they report about their own peers, so the number of such subjects has a limit.
const MAX_REMOTE_SUBJECTS = 100;

/** @type {Record<string, string>} */
const STREAM_GAP_MESSAGES = {
  evicted: "The node evicted some events before this page could read them",
  restarted: "The node restarted without a complete history, so this page may have missed events",
  rejected: "The node rejected this page's cursor, so this page may have missed events",
};

export class Incidents {
  /** @type {Map<string, Incident[]>} The losses, and the page's own outages, by subject. */
  #incidents = new Map();
  /** @type {Map<string, LinkChange[]>} By peer. */
  #linkChanges = new Map();
  /** @type {Map<string, Pick<Peer["feed"], "state" | "reason">>} */
  #feeds = new Map();
  #remoteSubjectCount = 0;
  /** @type {{at: string, reason: string} | undefined} */
  #disconnection;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
  }

  /** @returns {Map<string, Incident[]>} The incidents of each subject, oldest first. */
  listIncidents() {
    const incidents = new Map(this.#incidents);
    for (const peer of new Set([...this.#linkChanges.keys(), ...this.#feeds.keys()])) {
      incidents.set(JSON.stringify(["outage", peer]), this.#listOutages(peer));
    }
    return incidents;
  }

  /**
   * @param {Envelope[]} events
   * @param {boolean} isLive A live event is the newest even if the publisher's clock went back.
   */
  addEvents(events, isLive) {
    for (const { kind, type, node, at, summary, data } of events) {
      if (kind !== "mesh" || !type.startsWith("feed:")) continue;
      // AgentX's events have no `data`.
      const peer = String(data?.peer ?? summary.split(" ")[1]);
      const reason = summary.split(/ (?:gap|unreachable): (.*)/)[1] ?? "";
      if (type === "feed:gap") this.#recordLoss(node, peer, at, reason, isLive);
      else if (node === connection.nodeName) {
        insertEntry(this.#linkChanges, peer, { at, type, reason }, isLive, 2 * MAX_INCIDENTS_PER_SUBJECT);
        // The polled state is older than this event.
        if (isLive) this.#feeds.set(peer, { state: type === "feed:up" ? "up" : "down", reason });
      }
      this.onChange();
    }
  }

  /** @param {Peer[]} peers The node remembers each peer's last gap even after it has evicted the event. */
  setPeers(peers) {
    this.#feeds = new Map(peers.map(({ peer, feed }) => [peer, feed]));
    for (const { peer, feed } of peers) {
      const { lastGap } = feed;
      if (lastGap && !this.#listGapTimes(peer).includes(lastGap))
        this.#recordLoss(connection.nodeName, peer, lastGap, "", false);
    }
    this.onChange();
  }

  /** @param {string} reason */
  addGap(reason) {
    if (reason === "upstream") return; // The node's own `feed:gap` event follows.
    const at = getNodeDate().toISOString();
    const message = STREAM_GAP_MESSAGES[reason] ?? "This page may have missed events";
    insertEntry(this.#incidents, reason, { at, type: "loss", text: `${message} (${formatTime(at)}).` }, true);
    this.onChange();
  }

  /** @param {string} at The time of the newest gap that is not listed, or a later one. */
  recordOmittedGaps(at) {
    if (at < (this.#incidents.get("omitted")?.[0].at ?? "")) return;
    const text = `This list omits some gaps up to ${formatTime(at)}. Search for feed:gap to see them all.`;
    this.#incidents.set("omitted", [{ at, type: "loss", text }]);
  }

  /** @param {string} reason */
  recordDisconnection(reason) {
    this.#disconnection ??= { at: getNodeDate().toISOString(), reason };
  }

  recordReconnection() {
    if (!this.#disconnection) return;
    const { at, reason } = this.#disconnection;
    const text = `This page was disconnected ${describePeriod(at, getNodeDate().toISOString())}: ${reason}.`;
    insertEntry(this.#incidents, "disconnection", { at, type: "ended outage", text }, true);
    this.#disconnection = undefined;
    this.onChange();
  }

  /**
   * @param {string} node
   * @param {string} peer
   * @param {string} at
   * @param {string} reason
   * @param {boolean} isLive
   */
  #recordLoss(node, peer, at, reason, isLive) {
    const subject = getLossSubject(node, peer);
    const isNewRemoteSubject = node !== connection.nodeName && !this.#incidents.has(subject);
    if (isNewRemoteSubject && ++this.#remoteSubjectCount > MAX_REMOTE_SUBJECTS)
      return this.recordOmittedGaps(at);
    const cause = reason && `: ${reason.replace(/^it\b/, () => peer)}`;
    const text = `${node} may lack events that ${peer} published before ${formatTime(at)}${cause}.`;
    insertEntry(this.#incidents, subject, { at, type: "loss", text }, isLive);
  }

  /** @param {string} peer */
  #listGapTimes(peer) {
    return (this.#incidents.get(getLossSubject(connection.nodeName, peer)) ?? []).map(({ at }) => at);
  }

  /**
   * @param {string} peer
   * @returns {Incident[]}
   */
  #listOutages(peer) {
    const [changes, feed] = [this.#linkChanges.get(peer) ?? [], this.#feeds.get(peer)];
    const [feedName, gapTimes] = [`${connection.nodeName}'s feed from ${peer}`, this.#listGapTimes(peer)];
    const downs = changes.filter(({ type }) => type === "feed:down");
    /** @type {Incident[]} */
    const outages = downs.map((down, index) => {
      const [next, nextDown] = [changes[changes.indexOf(down) + 1], downs[index + 1]];
      const upAt = next?.type === "feed:up" ? next.at : "";
      const hasGap = gapTimes.some((at) => at >= down.at && (!nextDown || at < nextDown.at));
      // Only the newest gap is certain to be known, so an earlier outage may have had one.
      const isLossless = !gapTimes.some((at) => at >= down.at) && (upAt || feed?.state === "up");
      const outcome = hasGap ? " Events may have been lost." : isLossless ? " It resumed with no gap." : "";
      const text = `${feedName} was down ${describePeriod(down.at, upAt)}: ${down.reason}.${outcome}`;
      return { at: down.at, type: "ended outage", text };
    });
    const last = changes.at(-1);
    if (last?.type === "feed:down" && feed && feed.state !== "up") {
      const text = `${feedName} is down since ${formatTime(last.at)}: ${feed.reason ?? last.reason}.`;
      return outages.with(-1, { at: last.at, type: "outage", text });
    }
    if (feed?.state !== "down") return outages;
    // The node has evicted the `feed:down`, so a dismissal can apply only until the page is reloaded.
    const at = last?.at ?? new Date(performance.timeOrigin).toISOString();
    return [...outages, { at, type: "outage", text: `${feedName} is down: ${feed.reason}.` }];
  }
}

/**
 * @param {string} node
 * @param {string} peer
 */
function getLossSubject(node, peer) {
  return JSON.stringify(["loss", node, peer]);
}

/**
 * Add `entry` to the list at `key`, which is oldest first. It replaces an entry with the same time and type.
 * @template {{at: string, type: string}} T
 * @param {Map<string, T[]>} lists
 * @param {string} key
 * @param {T} entry
 * @param {boolean} isNewest Otherwise its time determines its index.
 * @param {number} maxLength
 */
function insertEntry(lists, key, entry, isNewest, maxLength = MAX_INCIDENTS_PER_SUBJECT) {
  const list = lists.get(key) ?? [];
  const duplicateIndex = list.findIndex(({ at, type }) => at === entry.at && type === entry.type);
  const index = isNewest ? list.length : list.findLastIndex(({ at }) => at < entry.at) + 1;
  const updated = duplicateIndex < 0 ? list.toSpliced(index, 0, entry) : list.with(duplicateIndex, entry);
  lists.set(key, updated.slice(-maxLength));
}

/**
 * @param {string} start
 * @param {string} end "" if it is unknown.
 */
function describePeriod(start, end) {
  if (!end) return `at ${formatTime(start)}`;
  return `for ${formatDuration((Date.parse(end) - Date.parse(start)) / 1000)} from ${formatTime(start)}`;
}
