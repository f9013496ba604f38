import { createElement as h, renderIcon } from "./dom.js";
import { encodeFiles, showError } from "./client.js";

const MAX_FILE_MEGABYTES = 20;

/** A message box. `sendMessage(text, files)` resolves to something truthy on success; otherwise the draft is restored. */
export function createComposer(sendMessage, extraControl) {
  const textarea = h("textarea", { rows: 1, onkeydown });
  const fileInput = h("input", { type: "file", multiple: true, hidden: true, onchange: showFiles });
  const fileChip = h("button.chip", { type: "button", title: "Remove", hidden: true, onclick: clearFiles });
  const attach = h("button.tool", { type: "button", "aria-label": "Attach a file", onclick: () => fileInput.click() }, renderIcon("attach"));
  const submit = h("button.tool.send", { "aria-label": "Send" }, renderIcon("send"));
  const form = h("form.composer", { onsubmit }, textarea, h("div.tools", {}, extraControl, fileChip, attach, submit), fileInput);

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  function showFiles() {
    fileChip.hidden = fileInput.files.length === 0;
    fileChip.textContent = `${[...fileInput.files].map((file) => file.name).join(", ")} ✕`;
  }

  function clearFiles() {
    fileInput.value = "";
    showFiles();
  }

  async function onsubmit(event) {
    event.preventDefault();
    const [text, files] = [textarea.value.trim(), [...fileInput.files]];
    if (!text && files.length === 0) return;
    if (files.reduce((bytes, file) => bytes + file.size, 0) > MAX_FILE_MEGABYTES * 2 ** 20) {
      return showError(`The files of one message can total ${MAX_FILE_MEGABYTES} MB. Remove them and attach smaller ones.`);
    }
    textarea.value = "";
    clearFiles();
    if (await sendMessage(text, await encodeFiles(files))) return;
    textarea.value = [text, textarea.value].filter(Boolean).join("\n");
    const restored = new DataTransfer();
    for (const file of [...files, ...fileInput.files]) restored.items.add(file);
    fileInput.files = restored.files;
    showFiles();
  }

  function setLabel(text) {
    textarea.placeholder = textarea.ariaLabel = text;
  }

  return { form, textarea, setLabel };
}
