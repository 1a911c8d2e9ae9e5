// Measures the text of the timeline's labels.

const LABEL_PX = 12;
const context = document.createElement("canvas").getContext("2d");
if (context) context.font = `600 ${LABEL_PX}px ${getComputedStyle(document.body).fontFamily}`;

/** @param {string} text */
export function measureTextWidth(text) {
  return context?.measureText(text).width ?? 0;
}
