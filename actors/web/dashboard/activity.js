// A bar chart of the events received in each second of the last minute.

import { getElement, setChildren, svg } from "../common/dom.js";
import { formatCount } from "../common/format.js";

const WINDOW_S = 60;
const HEIGHT = 10;

export class ActivityChart {
  /** @type {Map<number, number>} Event count by second since the page loaded. */
  #counts = new Map();

  constructor() {
    this.#draw();
    setInterval(() => this.#draw(), 1000);
  }

  /** @param {number} eventCount */
  add(eventCount) {
    this.#counts.set(getCurrentSecond(), (this.#counts.get(getCurrentSecond()) ?? 0) + eventCount);
  }

  #draw() {
    const firstSecond = getCurrentSecond() - WINDOW_S + 1;
    for (const second of this.#counts.keys()) if (second < firstSecond) this.#counts.delete(second);
    const counts = [...this.#counts.values()];
    const maxCount = Math.max(1, ...counts);
    const bars = [...this.#counts].map(([second, eventCount]) => {
      const height = Math.max(0.5, (HEIGHT * eventCount) / maxCount);
      return svg("rect", { x: second - firstSecond, y: HEIGHT - height, width: 0.7, height });
    });
    setChildren(getElement("activity", SVGElement), ...bars);
    const total = counts.reduce((sum, eventCount) => sum + eventCount, 0);
    const period = firstSecond > 0 ? "in the last minute" : "since this page opened";
    getElement("rate").textContent = `${formatCount(total, "event")} ${period}`;
  }
}

function getCurrentSecond() {
  return Math.floor(performance.now() / 1000);
}
