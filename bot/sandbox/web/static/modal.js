import { renderBlocks } from "./blocks.js";
import { clientId, getUserName, sendAction, state } from "./client.js";
import { createElement as h, renderIfChanged } from "./dom.js";
import { readFormValues } from "./inputs.js";
import { renderTextObject } from "./text.js";

const dialog = document.getElementById("modal");

/** Show the form that the app opened in response to this tab's action. */
export function renderModal() {
  const [user, view] = Object.entries(state.forms).find(([user]) => state.client_ids[user] === clientId) ?? [];
  if (!view) return dialog.close();
  const closeForm = () => sendAction("close", { user });
  dialog.oncancel = closeForm;
  renderIfChanged(dialog, view, () => keepTypedText(renderForm(user, view, closeForm)));
  if (!dialog.open) dialog.showModal();
}

/** As in Slack, typed text survives an update of the view if its block id is unchanged. */
function keepTypedText(form) {
  for (const field of dialog.open ? dialog.querySelectorAll("textarea, input:not([type])") : []) {
    if (form.elements[field.name]) form.elements[field.name].value = field.value;
  }
  return form;
}

function renderForm(user, view, closeForm) {
  const activateControl = (control, value) => sendAction("activate", { user, view: "form", control, value });
  const submitButton = view.submit && h("button.button", { "data-style": "primary" }, renderTextObject(view.submit));
  const closeLabel = view.close ? renderTextObject(view.close) : "Cancel";

  async function onsubmit(event) {
    event.preventDefault();
    if (!submitButton || form.ariaBusy) return;
    form.ariaBusy = true;
    const result = await sendAction("submit", { user, values: await readFormValues(view, form) });
    form.ariaBusy = null;
    for (const error of form.querySelectorAll(".error")) error.textContent = result?.errors[error.dataset.errorFor] ?? "";
  }

  const form = h(
    "form",
    { onsubmit },
    h("header", {}, h("h2", { id: "modal-title" }, renderTextObject(view.title)), h("small", {}, `as ${getUserName(user)}`)),
    h("div.blocks", {}, renderBlocks(view.blocks, activateControl)),
    h("footer", {}, h("button.button", { type: "button", onclick: closeForm }, closeLabel), submitButton),
  );
  return form;
}
