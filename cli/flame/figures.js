// Numbers as text.
const COUNTS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });
const RATES = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3, notation: "compact" });

export const compact = value => COMPACT.format(value);
export const number = value => COUNTS.format(value);
export const rate = value => RATES.format(value);
export const percent = (part, whole) => `${(100 * part / (whole || 1)).toFixed(2)}%`;
export const signed = (value, format) => `${value > 0 ? "+" : ""}${format(value)}`;

export function ratio({ before, after }) {
  if (before > 0 && after > 0)
    return `${(after / before).toFixed(after / before < 100 ? 2 : 0)}×`;
  return after > 0 ? "new" : before > 0 ? "gone" : "-";
}

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);

  return `${number(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// The unit is empty if it is not known.
export function quantity(weight, unit) {
  if (weight === 1 && (unit === "samples" || unit === "events"))
    return `1 ${unit.slice(0, -1)}`;
  if (unit === "bytes")
    return size(weight);
  if (unit !== "µs" || weight < 1e3)
    return `${number(weight)} ${unit}`.trimEnd();
  return weight < 1e6 ? `${number(weight / 1e3)} ms` : `${number(weight / 1e6)} s`;
}

// For a place that names the unit elsewhere. Times and sizes need theirs, since it varies.
export const amount = (weight, unit) => quantity(weight, unit === "µs" || unit === "bytes" ? unit : "");
