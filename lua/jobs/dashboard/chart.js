// The history, as three charts. Each is drawn in a box of one unit a step, and stretched to fit.
import { h, svg } from "./dom.js";
import { clock, compact, duration, number } from "./format.js";
import { tabs } from "./parts.js";

const HEIGHT = 100;
const PERIODS = [
  ["hour", "Last hour"],
  ["day", "Last day"],
];

export const periodOf = (query) => (query.period === "day" ? "day" : "hour");

/** A round number at or above the value, whose half is round too. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((digit) => digit * power >= value);
}

function roundUpDuration(seconds) {
  const unit = [86400, 3600, 60].find((size) => seconds > size) ?? 1;
  return roundUp(seconds / unit) * unit;
}

function bars(points, series, top) {
  const floors = points.map(() => HEIGHT);
  return series.map(({ field, tone }) => {
    const shapes = points.map((point, x) => {
      if (!point[field]) return "";
      const height = Math.max((point[field] / top) * HEIGHT, 1.5); // one failure must show
      floors[x] -= height;
      return `M${x + 0.14},${floors[x]}h0.72v${height}h-0.72z`;
    });
    return svg("path", { class: `bars ${tone}`, d: shapes.join("") });
  });
}

function area(points, [{ field, tone }], top) {
  const corners = points.map((point, x) => `${x + 0.5},${HEIGHT * (1 - point[field] / top)}`);
  const line = `M${corners.join("L")}`;
  return [
    svg("path", { class: `area ${tone}`, d: `${line}V${HEIGHT}H0.5z` }),
    svg("path", { class: `line ${tone}`, d: line }),
  ];
}

function chart(points, { title, about, series, draw, isTime }) {
  const highest = Math.max(
    ...points.map((point) => series.reduce((total, { field }) => total + point[field], 0)),
  );
  const [top, mark, exact] = isTime
    ? [roundUpDuration(Math.max(highest, 0.01)), duration, duration]
    : [roundUp(Math.max(highest, 2)), compact, number];
  const readout = (point) =>
    [
      clock(point.time),
      ...series.map(({ field }) => `${field} ${point[field] == null ? "–" : exact(point[field])}`),
    ].join(" · ");
  const column = (point, x) =>
    svg("rect", { x, width: 1, height: HEIGHT }, svg("title", {}, readout(point)));
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${points.length} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: at most ${exact(highest)}; lately ${readout(points.at(-1))}`,
    },
    svg("path", {
      class: "grid",
      d: [0, 0.5, 1].map((y) => `M0,${y * HEIGHT}H${points.length}`).join(""),
    }),
    draw(points, series, top),
    points.map(column),
  );
  const legend = series.length > 1 && series.map(({ field, tone }) => h(`span.key.${tone}`, field));
  return h(
    "figure.card.chart",
    h("figcaption", h("h3", title), h("span.muted", about), h("span.legend", legend)),
    h(
      "div.marks",
      [top, top / 2, 0].map((value) => h("span", mark(value))),
    ),
    plot,
    h(
      "div.times",
      h("span", clock(points[0].time)),
      h("span", clock(points[points.length / 2].time)),
      h("span", "now"),
    ),
  );
}

export function charts({ step, points }, period, hrefOf) {
  const outcomes = [
    { field: "done", tone: "good" },
    { field: "failed", tone: "bad" },
  ];
  const specs = [
    {
      title: "Jobs",
      about: `per ${duration(step).replace(/^1 /, "")}`,
      series: outcomes,
      draw: bars,
    },
    {
      title: "Backlog",
      about: "items ready",
      series: [{ field: "backlog", tone: "busy" }],
      draw: area,
    },
    {
      title: "Waiting time",
      about: "mean",
      series: [{ field: "wait", tone: "warn" }],
      draw: bars,
      isTime: true,
    },
  ];
  return h(
    "section.history",
    h("header", h("h2", "History"), tabs("Period", PERIODS, period, hrefOf)),
    h(
      "div.charts",
      specs.map((spec) => chart(points, spec)),
    ),
  );
}
