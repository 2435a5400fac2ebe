// Numbers, dates and lists as text. What is unknown shows as a dash.

const known =
  (format) =>
  (value, ...rest) =>
    value == null ? "–" : format(value, ...rest);

function numbers(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return known((value) => format(value).replace("-", "−"));
}

export const whole = numbers({ maximumFractionDigits: 0 });
export const percent = numbers({
  style: "percent",
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
});
export const wholePercent = numbers({ style: "percent" });
export const short = numbers({ maximumSignificantDigits: 3 });

/** With `places` decimals: fewer for a large value, and more for one that would show as zero. */
function fixed(value, places) {
  const magnitude = value === 0 ? 0 : Math.floor(Math.log10(Math.abs(value)));
  if (magnitude < -5) return value.toExponential(0).replaceAll("-", "−");
  const digits =
    magnitude > 0 ? Math.max(Math.min(places, 3 - magnitude), 0) : Math.max(places, -magnitude);
  return d3.format(`,.${digits}f`)(value);
}

const withSign = (format) =>
  known((value) => (value === 0 ? "0" : (value > 0 ? "+" : "") + format(value)));

export const decimal = known((value) => fixed(value, 3));
export const signed = withSign(decimal);
/** A difference of two rates, in percentage points. */
export const points = withSign((value) => fixed(100 * value, 1));

export const unsigned = (text) => text.replace(/^[+−]/, "");
export const range = ({ low, high }, format) => `${format(low)} to ${format(high)}`;
export const withRange = (interval, format = percent) =>
  interval ? `${format(interval.estimate)} (${range(interval, format)})` : "–";
export const count = (n, one, many = `${one}s`) => `${whole(n)} ${n === 1 ? one : many}`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const list = (items) => new Intl.ListFormat("en-GB").format(items);
/** The first few of some names, and how many more there are. */
export function some(names, most = 5) {
  const rest = names.length - most;
  const first = names.slice(0, most).map((each) => `“${each}”`);
  return list(rest > 0 ? [...first, `${whole(rest)} more`] : first);
}

export const versionName = (number) => (number ? `version ${number}` : "the raw model");
export const versionLabel = (number) => (number ? `Version ${number}` : "Raw model");

export const moment = known((time) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" }),
);

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 3);
  return `${short(size / 1000 ** power)} ${["bytes", "kB", "MB", "GB"][power]}`;
}
