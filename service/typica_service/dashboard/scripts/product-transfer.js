// Exports a product as a file, and imports such a file into the selected stream.

import { describeError, getMutationQuery, requestApi } from "./api.js";
import { getElement } from "./dom.js";
import { saveBlob } from "./downloads.js";
import { runMutation, showError } from "./mutations.js";

const fileInput = getElement("import-product");

export async function exportProduct(stream, { id, name }) {
  try {
    const file = await requestApi(`environments/${id}/export`, { stream: stream.stream });
    saveBlob(file, `${name || `product-${id}`}.typica`);
  } catch (error) {
    showError(stream, `Not exported: ${describeError(error)}`);
  }
}

export function renderProductImport(stream) {
  fileInput.parentElement.hidden = !stream.options.inspect;
  // The stream may be replaced while the file chooser is open, so the target is the stream at the time of the click.
  fileInput.onclick = () => (fileInput.onchange = () => importProduct(stream));
}

function importProduct(stream) {
  const [file] = fileInput.files;
  fileInput.value = ""; // so that selecting the same file again fires `change`
  if (!file) return;
  // A retry sends the same key, so it adds no second product. `crypto.randomUUID` would need HTTPS.
  const idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const headers = { "Content-Type": "application/octet-stream", "Idempotency-Key": idempotencyKey };
  runMutation(stream, () =>
    requestApi("environments/import", getMutationQuery(stream), { method: "POST", headers, body: file }),
  );
}
