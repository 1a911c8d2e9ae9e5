// HTTP requests to the node. Paths are relative, so the page also works under a proxy's path prefix.

// After this timeout the page reports the node as unreachable.
export const RESPONSE_TIMEOUT_MS = 10_000;
// In base64, a longer secret would exceed nginx's default limit of 8 KiB for a header.
const MAX_SECRET_BYTES = 4096;

/**
 * Every error of a node has a JSON body, so these explain the statuses of a proxy.
 * @type {Record<number, string>}
 */
const PROXY_ERRORS = {
  400: "the proxy in front of the node rejected the request",
  401: "the proxy in front of the node asks for its own credentials",
  403: "the proxy in front of the node denies access",
  404: "the proxy does not pass this path to the node",
  413: "the request is too large for the proxy",
  414: "the URL is too long",
  431: "the request's headers are too large",
  502: "the proxy cannot reach the node, which may have stopped",
  503: "the proxy reports that the node is unavailable",
  504: "the node did not respond to the proxy in time",
};

/** The node, or a proxy, responded with an error status or with something other than JSON. */
export class HttpError extends Error {
  /**
   * @param {number} status
   * @param {string | undefined} nodeMessage The `error` of the response, if it came from the node.
   */
  constructor(status, nodeMessage) {
    super(nodeMessage ?? `${PROXY_ERRORS[status] ?? "the response is not from a node"} (HTTP ${status})`);
    this.status = status;
    this.isFromNode = nodeMessage !== undefined;
  }
}

/** @param {unknown} error */
export function isTimeout(error) {
  return error instanceof DOMException && error.name === "TimeoutError";
}

/**
 * Return whether `error` proves that the request had no effect.
 * @param {unknown} error
 */
export function isRejection(error) {
  return error instanceof HttpError && (error.isFromNode || (error.status >= 400 && error.status < 500));
}

/** @param {unknown} error */
export function describeError(error) {
  if (error instanceof HttpError) return error.message;
  return isTimeout(error) ? "the node did not respond in time" : "the node cannot be reached";
}

/**
 * Return `text` as a binary string (one character for each UTF-8 byte), as headers and `btoa` require.
 * @param {string} text
 */
export function encodeAsBytes(text) {
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}

/**
 * Return why `text` cannot be sent as a token or key, or "" if it can.
 * @param {string} text
 */
export function findSecretProblem(text) {
  if (encodeAsBytes(text).length > MAX_SECRET_BYTES) return `it is longer than ${MAX_SECRET_BYTES} bytes`;
  return /\p{Cc}/u.test(text) ? "it contains a control character" : "";
}

/** A credential in `sessionStorage`, so it lasts until the tab is closed. It is never put in a URL. */
export class SessionSecret {
  /** @param {string} name */
  constructor(name) {
    this.name = `feedmesh ${name} ${location.pathname}`;
  }

  get value() {
    return sessionStorage.getItem(this.name) ?? "";
  }

  set value(text) {
    sessionStorage.setItem(this.name, text);
  }
}

export const meshToken = new SessionSecret("mesh token");

/**
 * @typedef {object} RequestOptions
 * @property {Record<string, string>} [query]
 * @property {object} [body]
 * @property {string} [method] By default GET, or POST if `body` is given.
 * @property {string} [secret] By default the mesh token.
 * @property {number} [timeoutMs]
 */

/**
 * Send a request with the credential and a timeout, and return the response whatever its status.
 * @param {string} path
 * @param {RequestOptions} options
 */
export function sendRequest(
  path,
  { query, body, method = body ? "POST" : "GET", secret = meshToken.value, timeoutMs = RESPONSE_TIMEOUT_MS },
) {
  return fetch(query ? `${path}?${new URLSearchParams(query)}` : path, {
    method,
    body: body && JSON.stringify(body),
    headers: secret ? { authorization: `Bearer ${encodeAsBytes(secret)}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(timeoutMs),
  });
}

/**
 * Send a request and return the JSON response. Throws `HttpError` on an error status.
 * @param {string} path
 * @param {RequestOptions} options
 */
export async function requestJson(path, options = {}) {
  const response = await sendRequest(path, options);
  const body = await response.json().catch((error) => {
    if (!(error instanceof SyntaxError)) throw error;
  });
  // The health of a degraded node has the status 503.
  if (body && (response.ok || body.status === "degraded")) return body;
  throw new HttpError(response.status, typeof body?.error === "string" ? body.error : undefined);
}
