// Numbers and times as people read them.
import { now } from "./api.js";

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

export const number = (value) => WHOLE.format(value);
export const compact = (value) => COMPACT.format(value);

export function plural(count, one, many = `${one}s`) {
  return `${number(count)} ${count === 1 ? one : many}`;
}

export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 0.001) return "<1 ms";
  const [size, unit] = UNITS.find(([least]) => seconds >= least) ?? [0.001, "ms"];
  const amount = seconds / size;
  return `${amount < 10 ? +amount.toFixed(1) : Math.floor(amount)} ${unit}`;
}

export const secondsSince = (time) => Math.round((now() - Date.parse(time)) / 1000);

export function relative(time) {
  const seconds = secondsSince(time);
  if (seconds === 0) return "now";
  return seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
}

export function clock(time, withSeconds = false) {
  const timeStyle = withSeconds ? "medium" : "short";
  return new Date(time).toLocaleTimeString("en", { timeStyle, hourCycle: "h23" });
}

/** The date, the time and the zone, which is the browser's unless one is given. */
export function fullTime(time, timeZone) {
  const how = { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" };
  try {
    return new Date(time).toLocaleString("en-GB", { ...how, timeZone: timeZone ?? undefined });
  } catch {
    return new Date(time).toLocaleString("en-GB", how); // The browser does not know that zone.
  }
}

export const sum = (list, field) => list.reduce((total, each) => total + each[field], 0);
