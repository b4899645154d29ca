// Handles the Undo buttons in the list of past verdicts.
import { enqueueTask, postJson } from "./review_api.js";

document.addEventListener("click", ({ target }) => {
  const { verdictId } = target.dataset;
  if (!verdictId) return;
  enqueueTask(async () => {
    await postJson("/reviews/undo", { id: verdictId });
    target.closest("li").classList.add("undone");
    target.replaceWith("Undone");
  });
});
