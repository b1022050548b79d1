// The pictures on an environment's card: its latest thumbnails while any are stored, and otherwise generated samples.

import { requestApi } from "./api.js";
import { createBackgroundLoader } from "./background-loader.js";
import { cloneTemplate, setText } from "./dom.js";
import { setImageSource } from "./images.js";
import { createKeyedList } from "./lists.js";
import { MINUTE, getServerTime } from "./time-format.js";

const PICTURE_COUNT = 3;

/** Returns `render(environment, stream)` for `card`, which belongs to one environment of one stream. */
export function createEnvironmentPictures(card) {
  let displayed; // `{ environment, stream }`
  let records; // undefined until they are loaded
  const renderThumbnails = createKeyedList(
    card.thumbnails,
    (record) => record.record_id,
    () => cloneTemplate("environment-thumbnail"),
    (box, record) => setImageSource(box.root, displayed.stream, `images/${record.record_id}/thumbnail`),
  );
  const requestLoad = createBackgroundLoader(({ data, errorMessage }) => {
    records = errorMessage ? [] : data;
    renderThumbnails(records ?? []);
    renderSamples(card, displayed, records);
  });
  return (environment, stream) => {
    displayed = { environment, stream };
    // The query of a merged environment would return the records of its target.
    const hasThumbnails = stream.options.learn !== "off" && environment.merged_into === null;
    const version = `${Math.ceil(Math.log2(environment.image_count + 1))} ${Math.floor(getServerTime() / MINUTE)}`;
    requestLoad(hasThumbnails, version, () => (hasThumbnails ? fetchRecords(stream, environment) : []));
    renderSamples(card, displayed, records);
  };
}

/** Prefers unflagged images, which are more typical of the environment. */
async function fetchRecords(stream, environment) {
  const query = { stream: stream.stream, environment: environment.id, thumbnail: true, limit: PICTURE_COUNT };
  const { images } = await requestApi("images", { ...query, flagged: false });
  return images.length > 0 ? images : (await requestApi("images", query)).images;
}

function renderSamples(card, { environment, stream }, records) {
  const { id, learned_images: learnedCount } = environment;
  const hasSamples = learnedCount > 0 && records?.length === 0;
  card.samples.hidden = records?.length > 0;
  card.generatedLabel.hidden = !hasSamples;
  setImageSource(card.samples, stream, hasSamples && `environments/${id}/samples`, {
    query: { count: PICTURE_COUNT },
    version: [learnedCount, stream.model_version], // a new model may generate better samples
  });
  setText(card.placeholder, hasSamples ? "Generating samples…" : records ? "No picture is stored" : "");
}
