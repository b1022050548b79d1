// Parsing and formatting of times. Times are Unix seconds, shown in the browser's zone; "now" is the server's clock.

export const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const DATE_HEADER_TOLERANCE_SECONDS = 3; // a Date header can be this old, so a smaller offset is ignored
const RELATIVE_UNITS = Object.entries({ day: DAY, hour: HOUR, minute: MINUTE, second: 1 });

const createFormat = (options) => new Intl.DateTimeFormat(undefined, options);
const relativeFormat = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const timeFormats = { short: createFormat({ timeStyle: "short" }), long: createFormat({ timeStyle: "medium" }) };
const dateFormats = {
  short: createFormat({ month: "short", day: "numeric" }),
  long: createFormat({ dateStyle: "medium" }),
};
const dateTimeFormats = {
  short: createFormat({ dateStyle: "medium", timeStyle: "short" }),
  long: createFormat({ dateStyle: "medium", timeStyle: "medium" }),
};
const timeZoneFormat = createFormat({ timeZoneName: "short" });
let clockOffsetSeconds = 0; // the server's clock minus the browser's

export const parseTime = (text) => Date.parse(text) / 1000;
export const formatIsoTime = (time) => new Date(1000 * time).toISOString().replace(".000", "");
export const getServerTime = () => Date.now() / 1000 + clockOffsetSeconds;

export function syncServerClock(dateHeader) {
  const offset = parseTime(dateHeader) - Date.now() / 1000;
  clockOffsetSeconds = Math.abs(offset) > DATE_HEADER_TOLERANCE_SECONDS ? offset : 0;
}

export const formatTime = (time, style = "short") => timeFormats[style].format(1000 * time);
export const formatDate = (time, style = "short") => dateFormats[style].format(1000 * time);

export function formatTimeZone(time) {
  return timeZoneFormat.formatToParts(1000 * time).find((part) => part.type === "timeZoneName").value;
}

/** Omits the date if `time` is today. */
export function formatDateTime(time, style = "short") {
  const isToday = formatDate(time, "long") === formatDate(getServerTime(), "long");
  return isToday ? formatTime(time, "long") : dateTimeFormats[style].format(1000 * time);
}

export function formatTimeRange(start, end) {
  const duration = end - start;
  const format = duration > 4 * DAY ? dateFormats.long : dateTimeFormats[duration > 10 * MINUTE ? "short" : "long"];
  return format.formatRange(1000 * start, 1000 * end);
}

/** Returns text such as "5m ago", or an absolute date if `time` is over a week old or over an hour in the future. */
export function formatRelativeTime(time) {
  const ageSeconds = getServerTime() - time;
  if (ageSeconds > 7 * DAY || ageSeconds < -HOUR) return formatDateTime(time);
  if (ageSeconds < 5) return "just now";
  const [unit, unitSeconds] = RELATIVE_UNITS.find(([, seconds]) => ageSeconds >= seconds);
  return relativeFormat.format(-Math.floor(ageSeconds / unitSeconds), unit);
}

/** Returns `time` as the value of a `datetime-local` input. */
export function formatInputValue(time) {
  return formatIsoTime(Math.round(time) - MINUTE * new Date(1000 * time).getTimezoneOffset()).slice(0, -1);
}
