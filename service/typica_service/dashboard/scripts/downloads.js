// Files that the page saves on the user's computer.

const BLOB_URL_TTL_MS = 60_000; // the browser reads the blob after the click has returned
const BYTE_ORDER_MARK = "\ufeff"; // without it, Excel does not read the file as UTF-8
const FORMULA_PREFIX = /^(\s*[=+\-@＝＋－＠]|[\t\r\n'])/; // the apostrophe too, so that the escape is reversible

export function saveBlob(blob, fileName) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: fileName });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), BLOB_URL_TTL_MS);
}

/** Saves the `columns` of each of `rows`. Text that a spreadsheet would evaluate gets a leading apostrophe. */
export function saveCsv(columns, rows, fileName) {
  const lines = [columns, ...rows.map((row) => columns.map((column) => row[column]))].map(
    (cells) => `${cells.map(formatCell).join()}\r\n`,
  );
  saveBlob(new Blob([BYTE_ORDER_MARK, ...lines], { type: "text/csv" }), fileName);
}

function formatCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${FORMULA_PREFIX.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}
