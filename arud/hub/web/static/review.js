// The album's actions, and the keys and buttons that trigger them.
import { enqueueTask, postJson, showStatus } from "./review_api.js";
import {
  album,
  cards,
  currentCard,
  findVerticalNeighbour,
  focusCard,
  getCardAtOffset,
  getTargetCards,
  isSelected,
  renderCallStates,
  setSelected,
  toggleUncheckedCards,
  updateProgress,
} from "./review_cards.js";
import { playClip } from "./review_playback.js";
import { openRenameDialog } from "./review_rename.js";

const UNDO_STACK_KEY = "batches";
const MAX_UNDO_STACK_SIZE = 1000;
const MAX_CALLS_PER_URL = 60; // PAGE_SIZE in review/album.py
const noteInput = album.querySelector("#note"); // null for a user who cannot review

// The undo stack holds batch ids. It is in sessionStorage, so that it survives navigation.
function readUndoStack() {
  return JSON.parse(sessionStorage.getItem(UNDO_STACK_KEY) ?? "[]");
}

function writeUndoStack(batchIds) {
  sessionStorage.setItem(UNDO_STACK_KEY, JSON.stringify(batchIds.slice(-MAX_UNDO_STACK_SIZE)));
}

function popUndoStack() {
  writeUndoStack(readUndoStack().slice(0, -1));
}

function describeCalls(states) {
  return states.length === 1 ? states[0].english : `${states.length} calls`;
}

/**
 * Queue a verdict for `targetCards`, and move to the next card without waiting for the response.
 *
 * @param {string} statusLabel The start of the status message, such as "Confirmed".
 * @param {string} [taxon] A taxon code or a keyword. By default, the taxon that each card shows.
 */
function submitVerdict(statusLabel, taxon, targetCards = getTargetCards(), isNewTaxon = false) {
  const note = noteInput.value;
  noteInput.value = "";
  noteInput.hidden = true;
  setSelected(targetCards, false);
  for (const card of targetCards) card.ariaBusy = true;
  focusCard(getCardAtOffset(targetCards.at(-1), 1));

  enqueueTask(async () => {
    const reviews = targetCards.map(({ dataset }) => ({
      call: dataset.call,
      taxon: taxon ?? dataset.taxon,
    }));
    try {
      const { id, calls: states } = await postJson("/reviews", {
        reviews,
        note,
        is_new_taxon: isNewTaxon,
      });
      writeUndoStack([...readUndoStack(), id]);
      renderCallStates(states);
      let message = `${statusLabel}: ${describeCalls(states)}.`;
      if (states.some((state) => state.check === "disputed")) {
        message += " Another reviewer disagrees, so an owner must settle it.";
      }
      showStatus(message);
    } catch (error) {
      restoreNote(note);
      for (const card of targetCards)
        card.querySelector(".status-badge").textContent = "! Not saved";
      throw error;
    } finally {
      for (const card of targetCards) card.ariaBusy = null;
    }
  });
}

function restoreNote(note) {
  if (!note || noteInput.value) return;
  noteInput.value = note;
  noteInput.hidden = false;
}

function editNote() {
  noteInput.hidden = false;
  noteInput.focus();
}

async function undoLastBatch() {
  const id = readUndoStack().at(-1);
  if (!id) {
    showStatus("Nothing is left to undo here. Earlier verdicts can be undone under Verdicts.");
    return;
  }
  let response;
  try {
    response = await postJson("/reviews/undo", { id });
  } catch (error) {
    if (error.isClientError) popUndoStack(); // otherwise it would block the earlier batches
    throw error;
  }
  popUndoStack();
  const states = response.calls;
  const updatedCards = renderCallStates(states);
  const statusElement = showStatus(`Undone: ${describeCalls(states)}. `);
  if (updatedCards.length > 0) focusCard(updatedCards[0]);
  else statusElement.append(createAlbumLink(states)); // the calls are on another page
}

function createAlbumLink(states) {
  const query = new URLSearchParams(
    states.slice(0, MAX_CALLS_PER_URL).map((state) => ["call", state.call]),
  );
  const link = document.createElement("a");
  link.href = `${album.dataset.albumUrl}?${query}`;
  link.textContent = "Show";
  return link;
}

function requestClips(event) {
  const targetCards = event.type === "click" ? [currentCard] : getTargetCards();
  enqueueTask(async () => {
    const callIds = targetCards.map((card) => card.dataset.call);
    const { calls: missingClips } = await postJson("/clip-requests", { calls: callIds });
    for (const missingClip of missingClips) {
      const card = targetCards[callIds.indexOf(missingClip.call)];
      card.querySelector(".reason")?.replaceChildren(missingClip.why);
      if (!missingClip.can_ask) card.querySelector("[data-action=requestClips]")?.remove();
    }
    const pendingCount = missingClips.filter((missingClip) => missingClip.is_awaited).length;
    if (pendingCount > 0) showStatus(`Asked for ${pendingCount} of ${targetCards.length}.`);
    else showStatus("There is no clip to ask for.");
  });
}

function playCurrentClip(isSlow) {
  if (!currentCard.dataset.audioUrl) {
    showStatus("This call has no clip.");
    return;
  }
  playClip(currentCard, isSlow).catch(() => showStatus("The clip could not be played.", true));
}

function getAlternativeTaxa(card) {
  return [...card.querySelectorAll(".alternatives button")].map((button) => button.dataset.taxon);
}

function renameToAlternative(index) {
  const taxon = getAlternativeTaxa(currentCard)[index];
  if (taxon) submitVerdict("Renamed", taxon);
}

function promptForTaxon() {
  const targetCards = getTargetCards();
  const [firstCard] = targetCards;
  // The filter lists the night's taxa with the rarest first.
  const nightTaxa = [...album.querySelectorAll("[name=taxon] option")].map(
    (option) => option.value,
  );
  const suggestedCodes = [...getAlternativeTaxa(firstCard), ...nightTaxa.reverse()].filter(
    (code) => code && code !== firstCard.dataset.taxon,
  );
  openRenameDialog(suggestedCodes, firstCard.dataset.band, (taxon) =>
    submitVerdict("Renamed", taxon.code, targetCards, taxon.isNew),
  );
}

/** Focus `card`, if there is one. With Shift, also extend the selection to it. */
function navigateToCard(card, event) {
  if (card && event.shiftKey) setSelected([currentCard, card], true);
  focusCard(card);
}

/** Toggle the unchecked cards of one section or, with Shift, of the whole page. */
function selectUnchecked(event) {
  const anchor = event.type === "click" ? event.target : currentCard;
  const container = event.shiftKey ? album : anchor.closest(".clip-section");
  toggleUncheckedCards(cards.filter((card) => container.contains(card)));
}

function openNextPage() {
  // The timeout lets the queue become empty, so that `beforeunload` does not prompt.
  enqueueTask(() => setTimeout(() => album.querySelector("#next-page")?.click()));
}

// The keys of these objects are the values of `data-action` attributes.
const READER_ACTIONS = {
  play: () => playCurrentClip(false),
  playSlowly: () => playCurrentClip(true),
  focusNext: (event) => navigateToCard(getCardAtOffset(currentCard, 1), event),
  focusPrevious: (event) => navigateToCard(getCardAtOffset(currentCard, -1), event),
  focusAbove: (event) => navigateToCard(findVerticalNeighbour(-1), event),
  focusBelow: (event) => navigateToCard(findVerticalNeighbour(1), event),
  showShortcuts: () => album.querySelector("#shortcuts-dialog").showModal(),
  openNextPage,
};
const REVIEWER_ACTIONS = {
  confirm: () => submitVerdict("Confirmed"),
  reject: () => submitVerdict("Rejected", "noise"),
  markUnsure: () => submitVerdict("Unsure", "unsure"),
  rename: promptForTaxon,
  renameToClickedTaxon: (event) =>
    submitVerdict("Renamed", event.target.dataset.taxon, [currentCard]),
  renameToFirstAlternative: () => renameToAlternative(0),
  renameToSecondAlternative: () => renameToAlternative(1),
  renameToThirdAlternative: () => renameToAlternative(2),
  editNote,
  undo: () => enqueueTask(undoLastBatch),
  requestClips,
  toggleSelection: () => setSelected([currentCard], !isSelected(currentCard)),
  selectUnchecked,
  clearSelection: () => setSelected(cards, false),
};
const actions = noteInput ? { ...READER_ACTIONS, ...REVIEWER_ACTIONS } : READER_ACTIONS;

const ACTION_NAMES_BY_KEY = {
  p: "play",
  " ": "play",
  l: "playSlowly",
  "?": "showShortcuts",
  "]": "openNextPage",
  s: "focusNext",
  arrowright: "focusNext",
  arrowleft: "focusPrevious",
  arrowup: "focusAbove",
  arrowdown: "focusBelow",
  y: "confirm",
  n: "reject",
  u: "markUnsure",
  r: "rename",
  1: "renameToFirstAlternative",
  2: "renameToSecondAlternative",
  3: "renameToThirdAlternative",
  t: "editNote",
  z: "undo",
  b: "undo",
  g: "requestClips",
  x: "toggleSelection",
  a: "selectUnchecked",
  escape: "clearSelection",
};
// Ctrl+Z is the usual undo, and some keyboard layouts need AltGr for "]".
const KEYS_ALLOWING_MODIFIERS = ["z", "]"];

/** Return whether the focused element or an open dialog handles `key` itself. */
function isHandledByBrowser(key, target) {
  if (target.matches("input:not([type=checkbox]), select")) return true;
  if (album.querySelector("dialog[open]")) return true;
  return key === " " && target.matches("button, input, audio");
}

function handleKeyDown(event) {
  const key = event.key.toLowerCase();
  if (event.target === noteInput && (key === "enter" || key === "escape")) {
    focusCard(currentCard);
    return;
  }
  const action = actions[ACTION_NAMES_BY_KEY[key]];
  if (!action || isHandledByBrowser(key, event.target)) return;
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (hasModifier && !KEYS_ALLOWING_MODIFIERS.includes(key)) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) action(event);
}

function selectRangeTo(card) {
  const indices = [cards.indexOf(currentCard), cards.indexOf(card)];
  setSelected(cards.slice(Math.min(...indices), Math.max(...indices) + 1), true);
}

function handleClick(event) {
  const card = event.target.closest(".clip");
  if (card) {
    if (event.shiftKey) selectRangeTo(card);
    focusCard(card, { scroll: false });
  }
  const button = event.target.closest("[data-action]");
  if (button) {
    // After a pointer click, the button must lose the focus, or Space would press it again.
    const isPointerClick = event.detail > 0;
    if (isPointerClick) focusCard(currentCard, { scroll: false });
    actions[button.dataset.action]?.(event);
  }
  updateProgress();
}

function handleFilterChange({ target }) {
  // While a year is being typed, a date input has values such as 0002-09-20.
  if (target.type !== "date" || target.value > "1990") target.form.submit();
}

album.querySelector(".review-filters")?.addEventListener("change", handleFilterChange);
if (currentCard) {
  document.addEventListener("keydown", handleKeyDown);
  album.addEventListener("click", handleClick);
  focusCard(currentCard, { scroll: false });
  setSelected(cards, false); // a browser may have restored the checkboxes
}
