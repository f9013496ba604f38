// Block Kit's form inputs: how each is rendered, and how its value is read.

import { encodeFiles, state } from "./client.js";
import { createElement as h } from "./dom.js";
import { renderTextObject } from "./text.js";

/** The [value, label] pairs of a menu. */
export function listOptions(node) {
  if (node.type === "users_select") return Object.values(state.users).map((user) => [user.id, user.name]);
  const options = (node.option_groups ?? [node]).flatMap((group) => group.options);
  return options.map((option) => [option.value, renderTextObject(option.text)]);
}

export function renderInputBlock(block) {
  const caption = h("b", {}, renderTextObject(block.label), block.optional && h("small", {}, " (optional)"));
  const isGroup = ["radio_buttons", "checkboxes"].includes(block.element.type);
  return h(
    "div.input",
    {},
    h(isGroup ? "fieldset" : "label", {}, caption, renderField(block)),
    block.hint && h("small", {}, renderTextObject(block.hint)),
    h("p.error", { role: "alert", "data-error-for": block.block_id }),
  );
}

function renderField({ block_id: name, element: node, optional }) {
  const placeholder = node.placeholder && renderTextObject(node.placeholder);
  const initialValues = [node.initial_option, ...(node.initial_options ?? [])].map((option) => option?.value);
  const isInitial = (value) => value === node.initial_user || initialValues.includes(value);
  switch (node.type) {
    case "plain_text_input": {
      const field = h(node.multiline ? "textarea" : "input", { name, placeholder, rows: node.multiline && 5 });
      field.value = node.initial_value ?? "";
      return field;
    }
    case "static_select":
    case "users_select": {
      const options = listOptions(node).map(([value, label]) => h("option", { value, selected: isInitial(value) }, label));
      return h("select", { name }, h("option", { value: "", hidden: !optional }, placeholder ?? "Choose"), options);
    }
    case "radio_buttons":
    case "checkboxes": {
      const type = node.type === "checkboxes" ? "checkbox" : "radio";
      return node.options.map(({ value, text, description }) => {
        const label = h("span", {}, renderTextObject(text), description && h("small", {}, renderTextObject(description)));
        return h("label.choice", {}, h("input", { type, name, value, checked: isInitial(value) }), label);
      });
    }
    case "datetimepicker":
      return h("input", { type: "datetime-local", name, value: node.initial_date_time && formatLocalTime(node.initial_date_time) });
    case "file_input":
      return h("input", { type: "file", name, multiple: true });
  }
}

function formatLocalTime(timestamp) {
  const offsetMinutes = new Date(timestamp * 1000).getTimezoneOffset();
  return new Date((timestamp - offsetMinutes * 60) * 1000).toISOString().slice(0, 16);
}

/** The value of each input block of `view`, by block id. */
export async function readFormValues(view, form) {
  const [formData, values] = [new FormData(form), {}];
  for (const { block_id: name, element } of view.blocks.filter((block) => block.type === "input")) {
    const value = formData.get(name);
    if (element.type === "checkboxes") values[name] = formData.getAll(name);
    else if (element.type === "datetimepicker") values[name] = value && new Date(value).getTime() / 1000;
    else if (element.type === "file_input") values[name] = await encodeFiles(form.elements[name].files);
    else values[name] = value;
  }
  return values;
}
