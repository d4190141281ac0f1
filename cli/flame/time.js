// The timeline's slices, and their times as text in the reader's time zone.
import { clamp } from "./drawing.js";

const MINUTE_MS = 60e3, HOUR_MS = 60 * MINUTE_MS, DAY_MS = 24 * HOUR_MS;
const TICKS_MS = [
  10, 20, 50, 100, 200, 500, ...[1e3, MINUTE_MS].flatMap(ms => [1, 2, 5, 10, 15, 30].map(count => count * ms)),
  ...[1, 2, 3, 6, 12, 24, 48, 168].map(hours => hours * HOUR_MS),
];

const twoDigits = value => String(value).padStart(2, "0");
const dayText = date => `${date.getFullYear()}-${twoDigits(date.getMonth() + 1)}-${twoDigits(date.getDate())}`;

function clockText(date, precisionMs) {
  const parts = [date.getHours(), date.getMinutes(), ...precisionMs < MINUTE_MS ? [date.getSeconds()] : []];
  const fraction = precisionMs < 1e3 ? `.${String(date.getMilliseconds()).padStart(3, "0")}` : "";
  return parts.map(twoDigits).join(":") + fraction;
}

// Slices differ in width, since they also end where spikes do.
export class Slices {
  constructor({ edges_ms: edges, wall_clock: hasWallClock }) {
    Object.assign(this, { edges, hasWallClock, count: edges.length - 1, startMs: edges[0] });
    this.lengthMs = edges.at(-1) - edges[0];
  }

  at(ms) {
    return clamp(this.edges.findLastIndex(edge => edge <= ms), 0, this.count - 1);
  }

  // The slices that a time touches. Null if there are none.
  covering(sinceMs, untilMs) {
    if (!(sinceMs < untilMs && sinceMs < this.edges.at(-1) && untilMs > this.startMs))
      return null;
    return { first: this.at(sinceMs), end: Math.min(this.edges.findLastIndex(edge => edge < untilMs) + 1, this.count) };
  }

  // A range in a link is in times, which stay right if the page is made again.
  rangeText({ first, end }) {
    return end - first === this.count ? "" : `${this.edges[first]}-${this.edges[end]}`;
  }

  parseRange(text) {
    const [since, until] = text.split("-");
    return this.covering(Number(since), Number(until)) ?? { first: 0, end: this.count };
  }

  when(ms, precisionMs) {
    if (!this.hasWallClock)
      return `${((ms - this.startMs) / 1e3).toFixed(3)} s`;
    const date = new Date(ms);
    return (this.lengthMs > DAY_MS / 2 ? `${dayText(date)} ` : "") + clockText(date, precisionMs);
  }

  between(sinceMs, untilMs) {
    const precisionMs = untilMs - sinceMs < MINUTE_MS && (sinceMs % 1e3 || untilMs % 1e3) ? 1 : 1e3;
    return `${this.when(sinceMs, precisionMs)} to ${this.when(untilMs, precisionMs)}`;
  }

  // What the axis leaves out.
  get day() {
    const date = new Date(this.startMs), [zone] = /[+-]\d{4}/.exec(date.toTimeString()) ?? [""];
    return this.hasWallClock ? `${dayText(date)} UTC${zone === "+0000" ? "" : zone}` : "";
  }

  // Round times with their labels, no more than so many.
  ticks(most) {
    const leastMs = this.lengthMs / Math.max(most, 1), ticks = [];
    const stepMs = TICKS_MS.find(ms => ms >= leastMs) ?? Math.ceil(leastMs / DAY_MS) * DAY_MS;
    const originOf = ms => this.hasWallClock ? new Date(ms).getTimezoneOffset() * MINUTE_MS : this.startMs;

    for (let i = Math.ceil((this.startMs - originOf(this.startMs)) / stepMs); ; i++) {
      const ms = i * stepMs + originOf(i * stepMs), date = new Date(ms);
      if (!(ms <= this.edges.at(-1)))
        return ticks.filter(tick => tick.ms >= this.startMs);
      const isMidnight = clockText(date, 1) === "00:00:00.000";
      ticks.push({ ms, label: !this.hasWallClock ? `${i * stepMs / 1e3} s` :
        isMidnight || stepMs >= DAY_MS ? dayText(date) : clockText(date, stepMs) });
    }
  }
}
