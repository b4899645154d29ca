// Polls for the Tune page's table of units, without touching the form.

const FIRST_POLL_DELAY_MS = 1000;
const MAX_POLL_DELAY_MS = 10000;
const POLL_BACKOFF_FACTOR = 1.5;
const REQUEST_TIMEOUT_MS = 60000;
const HTTP_UNAUTHORIZED = 401;

const unitsContainer = document.getElementById("units");
const settingSelect = document.querySelector("#tune [name=key]");
let displayedEtag;

/** Show the description of the selected setting's valid values. */
function updateExpectedText() {
  const { expected } = settingSelect.selectedOptions[0].dataset;
  document.getElementById("expected").textContent = expected;
}

/** Replace the table with `html`, keeping the history open and the focus where it was. */
function replaceUnits(html) {
  const wasHistoryOpen = document.getElementById("history")?.open;
  const hadFocus = unitsContainer.contains(document.activeElement);
  const focusedHtml = hadFocus ? document.activeElement.outerHTML : null;

  unitsContainer.innerHTML = html;

  if (wasHistoryOpen) document.getElementById("history").open = true;
  if (hadFocus) {
    const controls = [...unitsContainer.querySelectorAll("a, button, summary")];
    controls.find((control) => control.outerHTML === focusedHtml)?.focus({ preventScroll: true });
  }
}

/** Fetch the table, and display it if it has changed. Rejects if the hub cannot be reached. */
async function refreshUnits() {
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const response = await fetch(unitsContainer.dataset.url, { signal });
  if (response.status === HTTP_UNAUTHORIZED) {
    location.assign(location.href); // the session has expired, so this leads to the login page
    return;
  }
  if (!response.ok) throw new Error(response.statusText);
  const etag = response.headers.get("ETag");
  if (etag && etag === displayedEtag) return;
  replaceUnits(await response.text());
  displayedEtag = etag;
}

/** Refresh now, and again after `delayMs`. An online unit replies within seconds, so back off. */
async function pollUnits(delayMs) {
  if (!document.hidden) {
    const staleWarning = document.getElementById("stale");
    try {
      await refreshUnits();
      staleWarning.hidden = true;
    } catch {
      staleWarning.hidden = false;
    }
  }
  setTimeout(pollUnits, delayMs, Math.min(POLL_BACKOFF_FACTOR * delayMs, MAX_POLL_DELAY_MS));
}

settingSelect?.addEventListener("change", updateExpectedText);
setTimeout(pollUnits, FIRST_POLL_DELAY_MS, FIRST_POLL_DELAY_MS);
