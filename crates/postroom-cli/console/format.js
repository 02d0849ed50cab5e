// Numbers as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => (value < 10 ? short.format(Math.round(value * 10) / 10) : whole.format(value));

/** @type {(value: number, noun: string) => string} */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${short.format(value / 1024 ** power)} ${units[power]}`;
}

/** @param {number} value */
export function seconds(value) {
  if (value < 1) return `${whole.format(Math.max(value, 0) * 1000)} ms`;
  if (value < 120) return `${count(value)} s`;
  if (value < 7200) return `${whole.format(value / 60)} min`;
  return value < 172800 ? `${count(value / 3600)} h` : `${count(value / 86400)} days`;
}
