// The replay page's entry point. `replay_data` holds the run, `axis` lays out its time, `lanes` draws the
// timeline, and `player` controls the current time. This module connects them, and shows the state at that time.

import { getElement, html, renderIfChanged } from "../../../../actors/web/common/dom.js";
import { highlightActiveFaults, showFaultList } from "./fault_list.js";
import { showFindings, showHeader } from "./findings.js";
import { Lanes } from "./lanes.js";
import { showLegend } from "./legend.js";
import { showLinks } from "./links.js";
import { Player } from "./player.js";
import { eventRefsById, formatTimestamp, replayData, TICK_S } from "./replay_data.js";
import { showRings } from "./rings.js";
import { EventSelection } from "./selection.js";
import { addShortcuts } from "./shortcuts.js";
import { highlightCurrentStep, showSource } from "./source.js";

// Drawing more links than this takes longer than a frame, so their panels are updated less often.
const MAX_LINKS_PER_FRAME = 100;
const FRAMES_PER_PANEL_UPDATE = 5;

const player = new Player(showCurrentState);
const seek = (/** @type {number} */ t) => player.seek(t);
const selection = new EventSelection({ seek, setHighlight: (highlight) => lanes.setHighlight(highlight) });
/** @type {Lanes} */
const lanes = new Lanes({ seek, selectEvent: (eventRef, t) => selection.selectEvent(eventRef, t) });

function showCurrentState() {
  const { t, timelineEntry } = player;
  getElement("clock").textContent = formatTimestamp(t);
  renderIfChanged(getElement("caption"), timelineEntry ?? null, () => [
    timelineEntry?.node && html("span", { class: "node" }, timelineEntry.node),
    html("span", { class: `summary ${timelineEntry?.tone}` }, timelineEntry?.text ?? "The run begins."),
  ]);
  updatePanels();
  highlightActiveFaults(t);
  highlightCurrentStep(t);
  lanes.moveTo(t);
}

let arePanelsPostponed = false;

async function updatePanels() {
  if (arePanelsPostponed) return;
  const { t } = player;
  showLinks(t);
  showRings(t);
  if (replayData.feeds.length <= MAX_LINKS_PER_FRAME) return;
  arePanelsPostponed = true;
  for (let frame = 0; frame < FRAMES_PER_PANEL_UPDATE; frame++) await new Promise(requestAnimationFrame);
  arePanelsPostponed = false;
  if (player.t !== t) updatePanels();
}

function selectEventAtPlayhead() {
  const eventRef = eventRefsById.get(player.timelineEntry?.event ?? "");
  if (eventRef) selection.selectEvent(eventRef, player.t);
}

/** Return the time of the first problem or the most severe loss, or else the last instant of the first fault. */
function getInitialTime() {
  const { problems, lossFindings, faults, convergenceStart, end } = replayData;
  const finding = problems[0] ?? lossFindings.find(({ isMinor }) => !isMinor);
  return finding?.t ?? (faults[0]?.end ?? convergenceStart ?? end) - TICK_S / 2;
}

addShortcuts({
  " ": () => player.togglePlayback(),
  Enter: selectEventAtPlayhead,
  Escape: () => selection.clear(),
  ArrowLeft: ({ shiftKey }) => (shiftKey ? player.scrub(-1) : player.step(-1)),
  ArrowRight: ({ shiftKey }) => (shiftKey ? player.scrub(1) : player.step(1)),
  Home: () => seek(replayData.start),
  End: () => seek(replayData.end),
  "+": () => lanes.zoomBy(2),
  "=": () => lanes.zoomBy(2),
  "-": () => lanes.zoomBy(1 / 2),
});
getElement("caption").addEventListener("click", selectEventAtPlayhead);
getElement("close").addEventListener("click", () => selection.clear());
getElement("zoom-in").addEventListener("click", () => lanes.zoomBy(2));
getElement("zoom-out").addEventListener("click", () => lanes.zoomBy(1 / 2));

showHeader();
showLegend();
showFaultList(seek);
showSource(seek);
showFindings({
  selectProblem: (problem) => selection.selectProblem(problem),
  selectLoss: (loss) => selection.selectLoss(loss),
});
if (replayData.problems.length) selection.showProblem(replayData.problems[0]);
player.setInitialTime(getInitialTime());
