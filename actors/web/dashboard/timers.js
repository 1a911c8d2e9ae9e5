// Polling and rate limiting.

/** @param {number} ms */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Return a function that schedules `callback`. Calls never overlap, and are at least `intervalMs` apart. A request
 * during a call causes one more call.
 * @param {number} intervalMs
 * @param {() => unknown} callback
 */
export function throttle(intervalMs, callback) {
  let isRunning = false;
  let isRequested = false;
  return async () => {
    isRequested = true;
    if (isRunning) return;
    isRunning = true;
    try {
      await sleep(0);
      while (isRequested) {
        isRequested = false;
        await callback();
        await sleep(intervalMs);
      }
    } finally {
      isRunning = false;
    }
  };
}

/**
 * Call `callback` every `intervalMs` while the tab is visible, and when it becomes visible.
 * @param {number} intervalMs
 * @param {() => unknown} callback
 */
export function poll(intervalMs, callback) {
  const callIfVisible = () => document.hidden || callback();
  setInterval(callIfVisible, intervalMs);
  document.addEventListener("visibilitychange", callIfVisible);
}
