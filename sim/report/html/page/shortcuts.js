// Keyboard shortcuts that apply to the whole page.

/**
 * Call the member of `handlers` that is named after each key that the user presses.
 *
 * Space and Enter press a focused button instead, but only for a user who moves the focus with the keyboard.
 * After a click, the button has the focus by accident.
 * @param {Record<string, (event: KeyboardEvent) => void>} handlers
 */
export function addShortcuts(handlers) {
  let isFocusFromPointer = false;
  addEventListener("pointerdown", () => {
    isFocusFromPointer = true;
  });
  // A list stops the propagation of the keys that move its focus, so this listener captures.
  addEventListener(
    "keydown",
    ({ key }) => {
      if (["Tab", "ArrowUp", "ArrowDown"].includes(key)) isFocusFromPointer = false;
    },
    { capture: true },
  );
  addEventListener("keydown", (event) => {
    const pressesButton =
      event.target instanceof HTMLButtonElement && !isFocusFromPointer && [" ", "Enter"].includes(event.key);
    if (!handlers[event.key] || pressesButton || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    handlers[event.key](event);
  });
}
