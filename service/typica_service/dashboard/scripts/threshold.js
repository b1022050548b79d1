// The stream's `threshold` option in the summary, and the dialog that changes it.

import { getStreamPath, mutateStream } from "./api.js";
import { getElement, getRefs, setText } from "./dom.js";
import { runMutation } from "./mutations.js";
import { openPrompt } from "./prompt-dialog.js";

const panel = getRefs(getElement("threshold"));

export function renderThreshold(stream) {
  const { threshold } = stream.options;
  const prompt = {
    title: `Threshold of ${stream.stream}`,
    label: "Threshold",
    help: "An image whose score is at or over it is flagged. Earlier verdicts and all scores stay as they are.",
    inputProperties: { type: "number", step: "any", min: 0, value: threshold },
  };
  const saveThreshold = (value) =>
    runMutation(stream, () =>
      mutateStream(stream, "PUT", getStreamPath(stream.stream), { body: { threshold: Number(value) } }),
    );
  setText(panel.threshold, `${threshold}`);
  panel.changeThreshold.onclick = () => openPrompt(prompt, saveThreshold);
}
