// The view: the filters, the page and the selected event. It is kept in the URL's fragment, so it can be shared.

const FIELDS = /** @type {const} */ (["text", "kind", "node", "since", "until", "before", "event"]);

/** @typedef {Partial<Record<(typeof FIELDS)[number], string>>} View Empty fields are omitted. */

/** @returns {View} */
export function getView() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(FIELDS.map((name) => [name, parameters.get(name)]).filter(([, value]) => value));
}

/**
 * @param {View} changes An empty value removes its field.
 * @param {"pushState" | "replaceState"} method
 */
export function updateView(changes, method = "pushState") {
  const url = new URL(location.href);
  url.hash = String(
    new URLSearchParams(Object.entries({ ...getView(), ...changes }).filter(([, value]) => value)),
  );
  if (url.href === location.href) return;
  history[method](null, "", url);
  dispatchEvent(new Event("hashchange"));
}

/** @param {(view: View) => void} listener */
export function onViewChange(listener) {
  addEventListener("hashchange", () => listener(getView()));
}
