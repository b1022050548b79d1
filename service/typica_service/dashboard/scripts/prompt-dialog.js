// A dialog that asks for one value. It closes when its stream leaves the screen.

import { getElement, getRefs, setText } from "./dom.js";

const dialog = getElement("prompt-dialog");
const panel = getRefs(dialog);

/** `inputProperties` are set on a new `<input>`. Calls `onSubmit(value)` unless the user cancels. */
export function openPrompt({ title, label, help, inputProperties, suggestions = [] }, onSubmit) {
  const input = Object.assign(document.createElement("input"), { required: true, ...inputProperties });
  input.setAttribute("list", panel.suggestions.id);
  panel.label.replaceChildren(label, input);
  panel.suggestions.replaceChildren(...suggestions.map((text) => new Option(text, text)));
  setText(panel.title, title);
  setText(panel.help, help);
  panel.form.onsubmit = () => onSubmit(input.value);
  dialog.showModal();
  input.select();
}

panel.cancel.onclick = () => dialog.close();
