// Sends requests to the review API one at a time, so that they apply in the order of the keystrokes.
const apiUrl = document.querySelector("[data-api-url]").dataset.apiUrl;
let queueTail = Promise.resolve();
let pendingTaskCount = 0;

/** An error response from the hub. */
class HttpError extends Error {
  constructor(message, status) {
    super(message);
    this.isClientError = status < 500;
  }
}

/** Show `text` in the page's status line, and return that element. */
export function showStatus(text, isError = false) {
  const element = document.querySelector("#status-message");
  element.textContent = text;
  element.classList.toggle("problem", isError);
  return element;
}

/** Run `task` after all earlier tasks have settled, and show its error if it fails. */
export function enqueueTask(task) {
  pendingTaskCount++;
  queueTail = queueTail
    .then(task)
    .catch((error) => showStatus(`Not saved: ${error.message}`, true))
    .finally(() => pendingTaskCount--);
}

/** POST `body` as JSON to `path` under the API's URL, and return the parsed response. */
export async function postJson(path, body) {
  let response;
  try {
    response = await fetch(apiUrl + path, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
  } catch {
    throw new Error("the hub cannot be reached. Try again when it is back.");
  }
  if (response.ok) return response.json();
  // This is not an HttpError, since the same request can succeed after a login.
  if (response.status === 401)
    throw new Error("you have been signed out. Load the page again to sign in.");
  if (response.headers.get("Content-Type")?.startsWith("text/plain")) {
    throw new HttpError(await response.text(), response.status);
  }
  throw new HttpError(
    `the hub answered ${response.status} ${response.statusText}.`,
    response.status,
  );
}

addEventListener("beforeunload", (event) => {
  if (pendingTaskCount > 0) event.preventDefault();
});
// A page from the back-forward cache would show outdated verdicts.
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});
