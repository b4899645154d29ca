// The rename dialog, which autocompletes taxon names. A page without calls has no dialog.
import { showStatus } from "./review_api.js";

const MAX_OPTION_COUNT = 8;
const dialog = document.querySelector("#rename-dialog");
const input = dialog?.querySelector("input");
const optionList = dialog?.querySelector("ul");
let taxaRequest; // a promise of every taxon; eBird's taxonomy has too many to embed in each page

// The state of the open dialog.
let candidatesRequest;
let preferredCodes;
let options;
let selectedIndex;
let onSelect;

/** Return the words of `text`, without case, accents and punctuation. */
function splitWords(text) {
  return text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/['’.\p{M}]/gu, "")
    .replaceAll("grey", "gray")
    .split(/[^\p{L}\p{N}]+/u)
    .filter(Boolean);
}

/** Return `taxon` with the `words` of all its names, and with each name as one word in `keys`. */
function addSearchTerms({ code, name, scientific = "", aliases = [] }) {
  const names = [name, code, scientific, ...aliases].map(splitWords);
  return { code, name, scientific, words: names.flat(), keys: names.map((words) => words.join("")) };
}

async function fetchTaxa() {
  const response = await fetch(dialog.dataset.taxaUrl);
  if (!response.ok) throw new Error(`status ${response.status}`);
  return (await response.json()).map(addSearchTerms);
}

function isMatch(taxon, queryWords) {
  const queryKey = queryWords.join("");
  if (taxon.keys.some((key) => key.startsWith(queryKey))) return true;
  return queryWords.every((queryWord) => taxon.words.some((word) => word.startsWith(queryWord)));
}

/** Return 0 for a whole name or code, 1 for a prefix of the displayed name, and otherwise 2. */
function getMatchRank(taxon, queryKey) {
  if (queryKey && taxon.keys.includes(queryKey)) return 0;
  return taxon.keys[0].startsWith(queryKey) ? 1 : 2;
}

function getPreferenceRank(taxon) {
  const index = preferredCodes.indexOf(taxon.code);
  return index === -1 ? preferredCodes.length : index;
}

function findMatches(candidates, queryWords) {
  const queryKey = queryWords.join("");
  const compareTaxa = (a, b) =>
    getMatchRank(a, queryKey) - getMatchRank(b, queryKey) ||
    getPreferenceRank(a) - getPreferenceRank(b);
  const matches = candidates.filter((taxon) => isMatch(taxon, queryWords));
  return matches.sort(compareTaxa).slice(0, MAX_OPTION_COUNT);
}

function createOptionElement(taxon, index) {
  const details = document.createElement("small");
  if (!taxon.isNew) {
    const code = taxon.code === taxon.scientific.replace(" ", "_") ? "" : taxon.code;
    details.textContent = `${code} ${taxon.scientific}`;
  }
  const element = document.createElement("li");
  element.id = `taxon-option-${index}`;
  element.role = "option";
  element.append(taxon.name, details);
  element.onclick = () => acceptOption(index);
  return element;
}

async function updateOptions() {
  const candidates = await candidatesRequest;
  const queryWords = splitWords(input.value);
  options = findMatches(candidates, queryWords);
  // The option for a new taxon is not preselected, so that Enter after a typo does not create one.
  selectedIndex = options.length > 0 ? 0 : -1;
  if (options.length === 0 && queryWords.length > 0) {
    const code = input.value.trim();
    options = [
      { code, name: `No name fits. Add “${code}” as your own`, scientific: "", isNew: true },
    ];
  }
  optionList.replaceChildren(...options.map(createOptionElement));
  highlightSelectedOption();
}

function highlightSelectedOption() {
  for (const [index, element] of [...optionList.children].entries()) {
    element.ariaSelected = index === selectedIndex;
  }
  input.setAttribute("aria-activedescendant", `taxon-option-${selectedIndex}`);
}

function acceptOption(index) {
  if (!dialog.open || !options[index]) return;
  dialog.close();
  onSelect(options[index]);
}

async function handleKeyDown(event) {
  if (!["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  await candidatesRequest; // so that the options reflect what was typed before the names arrived
  if (event.key === "Enter") {
    acceptOption(selectedIndex);
    return;
  }
  const step = event.key === "ArrowDown" ? 1 : -1;
  selectedIndex = Math.min(Math.max(selectedIndex + step, 0), options.length - 1);
  highlightSelectedOption();
}

function handleFetchError() {
  taxaRequest = undefined;
  dialog.close();
  showStatus("The names did not come from the hub. Load the page again.", true);
  return [];
}

/**
 * Open the dialog.
 *
 * @param {string[]} suggestedCodes The taxa to list first.
 * @param {string} band The call's band, which is offered as "no name".
 * @param {function} callback Receives `{code, isNew}`. It is not called if the dialog is cancelled.
 */
export function openRenameDialog(suggestedCodes, band, callback) {
  const unnamed = addSearchTerms({ code: band, name: "A flight call, with no name" });
  taxaRequest ??= fetchTaxa();
  candidatesRequest = taxaRequest.then((taxa) => [...taxa, unnamed], handleFetchError);
  optionList.replaceChildren();
  preferredCodes = [...suggestedCodes.slice(0, MAX_OPTION_COUNT - 1), band, ...suggestedCodes];
  onSelect = callback;
  input.value = "";
  updateOptions();
  dialog.showModal();
}

input?.addEventListener("input", updateOptions);
input?.addEventListener("keydown", handleKeyDown);
