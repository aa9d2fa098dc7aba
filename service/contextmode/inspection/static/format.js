// Numbers and times, for reading.

import { h } from "./dom.js";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const RELATIVE = new Intl.RelativeTimeFormat("en");
const MOMENT = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "medium", hour12: false });
const UNITS = [["year", 31_536_000], ["month", 2_592_000], ["day", 86_400], ["hour", 3600], ["minute", 60]];

export const number = (value) => WHOLE.format(value).replace("-", "−");
export const rounded = (value) => COMPACT.format(value).replace("-", "−");
export const compact = (value) => (Math.abs(value) < 100_000 ? number : rounded)(value);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const milliseconds = (seconds) => `${(1000 * seconds).toFixed(1)} ms`;
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const words = (name) => name.replaceAll("_", " ");
export const valueText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function age(at) {
  if (!at) return h("span.muted", "never");
  const seconds = (new Date(at) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, each]) => Math.abs(seconds) >= each) ?? [];
  const text = unit ? RELATIVE.format(Math.trunc(seconds / size), unit) : seconds > 2 ? "soon" : "just now";
  return h("time", { datetime: at, title: MOMENT.format(new Date(at)) }, text);
}
