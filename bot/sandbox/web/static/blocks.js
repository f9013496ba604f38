// Renders Block Kit. `activateControl(control, value)` is called when someone uses a button or a menu.

import { getLocalPath } from "./client.js";
import { createElement as h } from "./dom.js";
import { listOptions, renderInputBlock } from "./inputs.js";
import { renderLink, renderMarkdown, renderRichText, renderTextObject } from "./text.js";

export const renderBlocks = (blocks, activateControl) => blocks.map((block) => renderBlock(block, activateControl));

function renderBlock(block, activateControl) {
  const renderChild = (node) => renderElement(node, block, activateControl);
  switch (block.type) {
    case "section": {
      const fields = block.fields && h("div.fields", {}, block.fields.map(renderChild));
      const content = h("div", {}, block.text && renderChild(block.text), fields);
      return h("div.section", {}, content, block.accessory && renderChild(block.accessory));
    }
    case "header":
      return h("h3", {}, renderTextObject(block.text));
    case "context":
      return h("div.context", {}, block.elements.map(renderChild));
    case "actions":
      return h("div.actions", {}, block.elements.map(renderChild));
    case "divider":
      return h("hr");
    case "markdown":
      return h("div.markdown", {}, renderMarkdown(block.tree));
    case "rich_text":
      return h("div.text", {}, renderRichText(block));
    case "image":
      return h("figure", {}, block.title && h("figcaption", {}, renderTextObject(block.title)), renderChild(block));
    case "input":
      return renderInputBlock(block);
  }
}

function renderElement(node, block, activateControl) {
  const key = `${block.block_id} ${node.action_id}`;
  const activate = (value) =>
    (!node.confirm || confirm(node.confirm.text.text)) && activateControl([block.block_id, node.action_id], value);
  switch (node.type) {
    case "mrkdwn":
    case "plain_text":
      return h("div.text", {}, renderTextObject(node));
    case "image":
      return renderImage(node);
    case "button": {
      const onclick = () => activate() && node.url && openUrl(node.url);
      return h("button.button", { "data-key": key, type: "button", "data-style": node.style, onclick }, renderTextObject(node.text));
    }
    case "static_select":
    case "users_select":
    case "overflow":
      return renderMenu(node, key, activate);
  }
}

function renderMenu(node, key, activate) {
  const isOverflow = node.type === "overflow";
  const label = isOverflow ? "More actions" : node.placeholder ? renderTextObject(node.placeholder) : "Choose";
  const initialValue = node.initial_option?.value ?? node.initial_user ?? "";
  const renderOptions = (source) =>
    listOptions(source).map(([value, text]) => h("option", { value, selected: value === initialValue }, text));
  const renderGroup = (group) => h("optgroup", { label: renderTextObject(group.label) }, renderOptions(group));
  const options = node.option_groups?.map(renderGroup) ?? renderOptions(node);

  function onchange({ target }) {
    activate(target.value);
    target.value = initialValue;
  }

  // On a closed <select>, these keys would choose an option at once. In Slack they only open the menu.
  function onkeydown(event) {
    if (event.ctrlKey || event.metaKey || !/^(Arrow.*|Page.*|Home|End|\S)$/u.test(event.key)) return;
    event.preventDefault();
    event.target.showPicker?.();
  }

  const placeholder = h("option", { value: "", hidden: true }, isOverflow ? "⋯" : label);
  const attributes = { "data-key": key, "aria-label": label, onchange, onkeydown };
  return h(isOverflow ? "select.button.overflow" : "select.button", attributes, placeholder, options);
}

/** An external image is shown as its alt text, because the page makes no request to another origin. */
function renderImage({ slack_file: file, image_url: url, alt_text: alt }) {
  const fileId = file?.id ?? getLocalPath(file?.url ?? url)?.split("/").pop();
  if (!fileId) return h("span.chip", {}, `🖼️ ${alt}`);
  const src = `/page/files/${encodeURIComponent(fileId)}`;
  return h("a", { href: src, target: "_blank", title: "Open at full size" }, h("img.picture", { src, alt }));
}

function openUrl(url) {
  const anchor = document.body.appendChild(renderLink(url, ""));
  anchor.click();
  anchor.remove();
}
