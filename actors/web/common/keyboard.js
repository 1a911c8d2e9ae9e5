// Keyboard access: focus that survives an update of the DOM, and long lists that are one tab stop.

const FOCUSABLE = "button:enabled, a[href], input, select, summary";
// The number of rows by which PageUp and PageDown move the focus.
const PAGE_ROW_COUNT = 10;

/**
 * Call `update`. If that removes the focused descendant of `container`, focus the one with the same `data-key`,
 * or else the one at the same index, or else `container` itself.
 * @param {Element} container
 * @param {() => void} update
 */
export function preserveFocus(container, update) {
  const focused = document.activeElement;
  if (!focused || !container.contains(focused)) return update();
  const index = findFocusable(container).indexOf(/** @type {HTMLElement} */ (focused));
  update();
  if (document.activeElement === focused) return;
  const [key, candidates] = [focused.getAttribute("data-key"), findFocusable(container)];
  const successor =
    candidates.find((candidate) => key !== null && candidate.dataset.key === key) ??
    candidates[Math.min(index, candidates.length - 1)];
  if (!successor) container.setAttribute("tabindex", "-1");
  (successor ?? container).focus({ preventScroll: true });
}

/** @param {Element} container */
function findFocusable(container) {
  return [.../** @type {NodeListOf<HTMLElement>} */ (container.querySelectorAll(FOCUSABLE))];
}

/**
 * Let the arrow keys, PageUp, PageDown, Home and End move between the buttons of `list`. Call `updateTabStop`
 * after each change of the buttons.
 * @param {HTMLElement} list
 */
export function enableArrowKeys(list) {
  list.tabIndex = -1; // Firefox makes a scrollable element a tab stop of its own.
  list.addEventListener("focusin", () => updateTabStop(list));
  list.addEventListener("keydown", (event) => {
    const buttons = findFocusable(list);
    const index = buttons.indexOf(/** @type {HTMLElement} */ (event.target));
    const targetIndex = {
      ArrowUp: index - 1,
      ArrowDown: index + 1,
      PageUp: index - PAGE_ROW_COUNT,
      PageDown: index + PAGE_ROW_COUNT,
      Home: 0,
      End: Infinity,
    }[event.key];
    if (targetIndex === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    buttons[Math.max(0, Math.min(targetIndex, buttons.length - 1))]?.focus();
  });
}

/**
 * Make one button of `list` reachable with Tab: the focused one, or else the current one, or else the first.
 * @param {Element} list
 */
export function updateTabStop(list) {
  const buttons = findFocusable(list);
  const tabStop =
    buttons.find((button) => button === document.activeElement) ??
    buttons.find((button) => button.ariaCurrent) ??
    buttons[0];
  for (const button of buttons) button.tabIndex = button === tabStop ? 0 : -1;
}
