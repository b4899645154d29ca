// The cards of an album, one for each call: their focus, their selection and their displayed state.
import { showStatus } from "./review_api.js";

// Makes any vertical distance outweigh a horizontal one, so that the nearest row is preferred.
const VERTICAL_DISTANCE_WEIGHT = 1000;

export const album = document.querySelector("#album");
export const cards = [...album.querySelectorAll(".clip")];
export let currentCard = cards.find(isUnchecked) ?? cards[0];

function isUnchecked(card) {
  return card.dataset.status === "unchecked";
}

/** Return the card's checkbox, or null for a user who cannot review. */
function getCheckbox(card) {
  return card.querySelector("input[type=checkbox]");
}

export function isSelected(card) {
  return getCheckbox(card)?.checked ?? false;
}

/** Return the cards that an action applies to: the selected ones, or else the current one. */
export function getTargetCards() {
  const selectedCards = cards.filter(isSelected);
  return selectedCards.length > 0 ? selectedCards : [currentCard];
}

/** Return the card that is `offset` positions after `card`, or undefined beyond either end. */
export function getCardAtOffset(card, offset) {
  return cards[cards.indexOf(card) + offset];
}

/** Return the nearest card above (`direction` -1) or below (1) the current one, if there is one. */
export function findVerticalNeighbour(direction) {
  const origin = currentCard.getBoundingClientRect();
  let nearestCard;
  let nearestDistance = Infinity;
  for (const card of cards) {
    const bounds = card.getBoundingClientRect();
    const verticalDistance = direction * (bounds.top - origin.top);
    const distance =
      VERTICAL_DISTANCE_WEIGHT * verticalDistance + Math.abs(bounds.left - origin.left);
    if (verticalDistance > 1 && distance < nearestDistance) {
      nearestCard = card;
      nearestDistance = distance;
    }
  }
  return nearestCard;
}

/** Make `card` the current one. If it is undefined, the current card gets the focus again. */
export function focusCard(card, { scroll = true } = {}) {
  currentCard.classList.remove("current");
  currentCard = card ?? currentCard;
  currentCard.classList.add("current");
  currentCard.focus({ preventScroll: true });
  if (scroll) currentCard.scrollIntoView({ block: "nearest" });
}

export function setSelected(targetCards, selected) {
  for (const card of targetCards) {
    const checkbox = getCheckbox(card);
    if (checkbox) checkbox.checked = selected;
  }
  updateProgress();
}

/** Select those of `candidates` that have no verdict, or deselect them if all are selected. */
export function toggleUncheckedCards(candidates) {
  const uncheckedCards = candidates.filter((card) => isUnchecked(card) && !card.ariaBusy);
  // Calls without clips are left out if any has one, so that they are not confirmed by accident.
  const playableCards = uncheckedCards.filter((card) => card.dataset.audioUrl);
  const targetCards = playableCards.length > 0 ? playableCards : uncheckedCards;
  if (targetCards.length === 0) showStatus("All of these have verdicts already.");
  setSelected(targetCards, !targetCards.every(isSelected));
}

export function updateProgress() {
  const selectedCount = cards.filter(isSelected).length;
  const checkedCount = cards.length - cards.filter(isUnchecked).length;
  const text =
    selectedCount > 0 ? `${selectedCount} selected` : `${checkedCount} of ${cards.length} checked`;
  album.querySelector("#progress").value = text;
}

/** Display call states from the review API, and return the cards that were updated. */
export function renderCallStates(states) {
  const statesByCallId = new Map(states.map((state) => [state.call, state]));
  const updatedCards = cards.filter((card) => statesByCallId.has(card.dataset.call));
  for (const card of updatedCards) renderCallState(card, statesByCallId.get(card.dataset.call));
  updateProgress();
  return updatedCards;
}

function renderCallState(card, state) {
  card.dataset.status = state.check;
  card.dataset.taxon = state.taxon;
  card.querySelector(".clip-name b").textContent = state.english;
  card.querySelector(".status-badge").textContent = state.stamp;
  const lineElements = state.lines.map((line) => {
    const element = document.createElement("li");
    element.textContent = line;
    return element;
  });
  card.querySelector(".verdict-lines").replaceChildren(...lineElements);
}
