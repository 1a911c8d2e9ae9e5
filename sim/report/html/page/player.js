// Playback control: play, step and seek, by pointer or keyboard.

import { getElement } from "../../../../actors/web/common/dom.js";
import { axisUnits, fractionToTime, timeToFraction } from "./axis.js";
import { bisectRight, formatTimestamp, replayData } from "./replay_data.js";

/** @import { TimelineEntry } from "./replay_data.js" */

// Playback has a constant speed along the axis, so busy periods play slowly. A long run is sped up to finish
// within `MAX_PLAYBACK_S`.
const UNITS_PER_S = 2.5;
const MAX_PLAYBACK_S = 90;
const SCRUB_STEP = 0.005;

const { timeline } = replayData;

export class Player {
  t = replayData.start;
  #scrubber = getElement("scrubber", HTMLInputElement);
  /** The id of the pending animation frame while playing, otherwise 0. */
  #animationFrameId = 0;
  #isAtInitialTime = true;

  /** @param {() => void} onTimeChange */
  constructor(onTimeChange) {
    this.onTimeChange = onTimeChange;
    this.#scrubber.addEventListener("input", () => this.seek(fractionToTime(this.#scrubber.valueAsNumber)));
    getElement("play").addEventListener("click", () => this.togglePlayback());
    getElement("step-back").addEventListener("click", () => this.step(-1));
    getElement("step-forward").addEventListener("click", () => this.step(1));
  }

  /** @returns {TimelineEntry | undefined} The latest entry at or before the current time. */
  get timelineEntry() {
    return timeline[this.#pastEntryCount - 1];
  }

  get #pastEntryCount() {
    return bisectRight(timeline, this.t, (timelineEntry) => timelineEntry.t);
  }

  /**
   * @param {number} t The time shown on load. Until the user seeks, playback still starts from the beginning.
   */
  setInitialTime(t) {
    this.seek(t);
    this.#isAtInitialTime = true;
  }

  /** @param {number} t */
  seek(t) {
    this.#pause();
    this.#moveTo(t);
  }

  /** @param {1 | -1} direction */
  step(direction) {
    const nextTime = timeline[this.#pastEntryCount]?.t ?? replayData.end;
    this.seek(direction > 0 ? nextTime : (timeline.findLast(({ t }) => t < this.t)?.t ?? replayData.start));
  }

  /** @param {1 | -1} direction */
  scrub(direction) {
    this.seek(fractionToTime(timeToFraction(this.t) + direction * SCRUB_STEP));
  }

  togglePlayback() {
    if (this.#animationFrameId) return this.#pause();
    const from = this.#isAtInitialTime || this.t >= replayData.end ? 0 : timeToFraction(this.t);
    const playbackMs = 1000 * Math.min(MAX_PLAYBACK_S, axisUnits / UNITS_PER_S);
    const startTime = performance.now();
    const advance = () => {
      this.#moveTo(fractionToTime(from + (performance.now() - startTime) / playbackMs));
      if (this.t < replayData.end) this.#animationFrameId = requestAnimationFrame(advance);
      else this.#pause();
    };
    getElement("play").textContent = "Pause";
    advance();
  }

  #pause() {
    cancelAnimationFrame(this.#animationFrameId);
    this.#animationFrameId = 0;
    getElement("play").textContent = "Play";
  }

  /** @param {number} t */
  #moveTo(t) {
    this.t = t;
    this.#isAtInitialTime = false;
    this.#scrubber.valueAsNumber = timeToFraction(t);
    this.#scrubber.ariaValueText = formatTimestamp(t);
    this.onTimeChange();
  }
}
