// A stream's conditions, rendered as badges: its firing alerts, then the states that raise no alert.

// In the order in which the streams of one severity are listed.
export const ALERT_KINDS = [
  "fault",
  "moved",
  "blocked",
  "blank",
  "frozen",
  "stale",
  "defocused",
  "object",
  "defects",
  "drift",
  "new_product",
  "low_visibility",
  "conditions",
];
const TONES_BY_SEVERITY = { critical: "critical", warning: "warning", info: "accent" };
const TONE_ORDER = ["critical", "warning", "accent", "neutral", "success"];

export const formatKind = (kind) => kind.replaceAll("_", " ");

/** Streams are sorted by ascending `rank`: by `tone`, and within one tone by `index`, which is under 100. */
const createCondition = (label, tone, index) => ({ label, tone, rank: 100 * TONE_ORDER.indexOf(tone) + index });

export function describeAlert({ kind, severity, silenced }) {
  return createCondition(
    formatKind(kind),
    silenced ? "neutral" : TONES_BY_SEVERITY[severity],
    ALERT_KINDS.indexOf(kind),
  );
}

const STATES = [
  {
    label: "uninspected",
    tone: "warning",
    appliesTo: (stream) => stream.options.inspect && stream.status === "normal" && !stream.has_memory_bank,
    describe: () => "This product has no memory bank yet, so none of its parts can pass. Enrol or send good parts.",
  },
  {
    label: "atypical",
    tone: "accent",
    appliesTo: (stream) => stream.state === "atypical" && stream.alerts.length === 0,
    describe: describeAtypical,
  },
  {
    label: "pending",
    tone: "neutral",
    appliesTo: (stream) => stream.state === "pending",
    describe: () => "The worker has not judged the latest batch yet.",
  },
  {
    label: "waiting",
    tone: "neutral",
    appliesTo: (stream) => stream.state === null && stream.alerts.length === 0,
    describe: () => "Waiting for a first batch.",
  },
].map((state, index) => ({ ...state, ...createCondition(state.label, state.tone, ALERT_KINDS.length + index) }));

const NORMAL = { ...createCondition("normal", "success", 0), describe: describeNormal };
const NO_ALERT = {
  ...createCondition("no alert", "neutral", 99),
  describe: () => "The stream is not in a normal state, but that raises no alert. See its events.",
};
const UNKNOWN = {
  ...createCondition("unknown", "neutral", 0),
  describe: () => "The server does not answer. What follows is its last response.",
};

function describeNormal(stream) {
  if (stream.options.inspect) return "An approved product is being inspected. Parts that fail are flagged below.";
  return "The latest images are typical of a normal environment.";
}

function describeAtypical(stream) {
  const suffix = stream.reason ? ` (${stream.reason})` : "";
  if (stream.options.expect != null) return `The latest images do not fit the expected environment${suffix}.`;
  return `The latest images fit no known environment${suffix}. If that lasts, a new one opens.`;
}

/**
 * Returns every condition of `stream`, most severe first; only `unknown` unless `isConnected`. Those of alerts have no
 * `describe` function, since the alert list describes them.
 */
export function getConditions(stream, isConnected = true) {
  if (!isConnected) return [UNKNOWN];
  const conditions = [...stream.alerts.map(describeAlert), ...STATES.filter(({ appliesTo }) => appliesTo(stream))];
  if (conditions.length > 0) return conditions.sort((a, b) => a.rank - b.rank);
  return [stream.status === "normal" && stream.health === "ok" && !stream.burst ? NORMAL : NO_ALERT];
}

export function renderBadges(container, conditions) {
  const labels = conditions.map(({ label, tone }) => [label, tone]).join();
  if (container.dataset.labels === labels) return;
  container.dataset.labels = labels;
  const badges = conditions.map(({ label, tone }) => {
    const badge = Object.assign(document.createElement("span"), { className: "badge", textContent: label });
    badge.dataset.tone = tone;
    return badge;
  });
  container.replaceChildren(...badges);
}
