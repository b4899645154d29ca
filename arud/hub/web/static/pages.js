// Behaviour shared by the pages of counts and of the fleet: filter forms, clip playback, links
// from a chart to a night, and the periodic refresh of live pages.
const DAY_MS = 86_400_000;
const REFRESH_TIMEOUT_MS = 30_000;
const MIN_COMPLETE_DATE = "1904"; // a date that is being typed changes at each digit of its year

const main = document.querySelector("main");
const audioPlayer = new Audio();
const offlineWarning = Object.assign(document.createElement("p"), { className: "problem", role: "alert" });
let lastRefreshTime = new Date();
let lastHtml = main.innerHTML;

// Opens the URL in `element`'s data-link for the night `nightIndex` days after `firstDate`.
function openNight(element, firstDate, nightIndex) {
  const url = new URL(element.dataset.link, location.href);
  const date = new Date(Date.parse(firstDate) + nightIndex * DAY_MS);
  url.searchParams.set("night", date.toISOString().slice(0, "YYYY-MM-DD".length));
  location.assign(url);
}

function openStripNight(strip, clientX) {
  const bounds = strip.getBoundingClientRect();
  const nightCount = strip.viewBox.baseVal.width;
  openNight(strip, strip.dataset.first, Math.floor(((clientX - bounds.left) / bounds.width) * nightCount));
}

function playClip(button) {
  audioPlayer.onended?.(); // resets the button of the previous clip
  audioPlayer.onended = audioPlayer.onerror = () => button.classList.remove("playing");
  button.classList.add("playing");
  audioPlayer.src = button.dataset.play;
  audioPlayer.play().catch(() => {}); // rejected if another clip is chosen before this one starts
}

function handleChange({ target }) {
  const isIncompleteDate = target.type === "date" && target.value <= MIN_COMPLETE_DATE;
  if (!isIncompleteDate) target.closest("form[data-chooses]")?.requestSubmit();
}

function handleClick({ target, clientX }) {
  if (target.closest("[data-print]")) print();
  const strip = target.closest("svg[data-first]");
  if (strip) openStripNight(strip, clientX);
  const playButton = target.closest("[data-play]");
  if (playButton) playClip(playButton);
}

// Replaces the page's content, and keeps each <details> open or closed as it was.
function replaceContent(newMain) {
  const openStates = [...main.querySelectorAll("details")].map((details) => details.open);
  newMain.querySelectorAll("details").forEach((details, index) => (details.open = openStates[index]));
  main.replaceChildren(...newMain.childNodes);
  main.dispatchEvent(new Event("refreshed"));
}

async function refreshContent() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(REFRESH_TIMEOUT_MS) });
  if (response.status === 401 || response.redirected) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const newMain = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  lastRefreshTime = new Date();
  main.dataset.live = newMain.dataset.live ?? "";
  const isInUse = main.querySelector(".playing, :is(input, select):focus");
  if (newMain.innerHTML === lastHtml || isInUse) return;
  lastHtml = newMain.innerHTML;
  replaceContent(newMain);
}

// `data-live` on <main> is the refresh interval in seconds. A failure is shown, so that old counts
// are not mistaken for current ones.
async function refreshLivePage() {
  if (document.hidden || !main.dataset.live) return;
  try {
    await refreshContent();
    offlineWarning.remove();
  } catch {
    offlineWarning.textContent = `The hub is not answering. This is how things stood at ${lastRefreshTime.toLocaleString()}.`;
    main.prepend(offlineWarning);
  }
}

main.addEventListener("change", handleChange);
main.addEventListener("click", handleClick);
document.addEventListener("visibilitychange", refreshLivePage);
if (main.dataset.live) setInterval(refreshLivePage, 1000 * main.dataset.live);
