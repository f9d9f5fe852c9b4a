// The time series, as three charts. Each is drawn in a box of one unit a step, and stretched to fit.
import { hrefWith } from "./address.js";
import { get } from "./api.js";
import { h, svg } from "./dom.js";
import { clock, compact, duration, number } from "./format.js";
import { card, link, nothing, table, tabs } from "./parts.js";

const HEIGHT = 100;
const PERIODS = [
  ["hour", "Last hour"],
  ["day", "Last day"],
];

const periodOf = (query) => (query.period === "day" ? "day" : "hour");
const isGap = (point) => point.backlog === null;

/** Reads the time series of one queue, or of all. */
export const loadCharts = (query, queue) => get("history", { queue, period: periodOf(query) });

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

/** Each step is drawn flat, and none where no engine is known to have run. */
function area(points, [{ field, tone }], top) {
  const steps = points.map((point, x) => {
    if (isGap(point)) return { line: "", fill: "" };
    const y = HEIGHT * (1 - point[field] / top);
    const start = x > 0 && !isGap(points[x - 1]) ? "L" : "M";
    return { line: `${start}${x},${y}h1`, fill: `M${x},${y}h1V${HEIGHT}h-1z` };
  });
  return [
    svg("path", { class: `area ${tone}`, d: steps.map((step) => step.fill).join("") }),
    svg("path", { class: `line ${tone}`, d: steps.map((step) => step.line).join("") }),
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
    isGap(point)
      ? `${clock(point.time)} · no data`
      : [
          clock(point.time),
          ...series.map(
            ({ field }) => `${field} ${point[field] == null ? "–" : exact(point[field])}`,
          ),
        ].join(" · ");
  const column = (point, x) =>
    svg(
      "rect",
      { class: isGap(point) && "gap", x, width: 1, height: HEIGHT },
      svg("title", {}, readout(point)),
    );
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

function valuesTable(points) {
  const column = (title, field, write) => [
    title,
    (point) => (point[field] === null ? nothing() : write(point[field])),
    "number",
  ];
  return table([...points].reverse(), (point) => point.time, [
    ["From", (point) => [clock(point.time), isGap(point) && h("span.muted", " no data")], "name"],
    column("Done", "done", number),
    column("Failed", "failed", number),
    column("Highest backlog", "backlog", number),
    column("Mean wait", "wait", duration),
  ]);
}

export function charts({ step, points }, query) {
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
      about: "most ready at once",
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
  const controls = h(
    "div.buttons",
    points.some(isGap) && h("span.key.gap", "no data"),
    link(
      hrefWith({ values: query.values ? null : 1 }),
      query.values ? "Hide the values" : "Show the values",
    ),
    tabs("Period", PERIODS, periodOf(query), (period) => hrefWith({ period })),
  );
  return h(
    "section.series",
    { "data-key": "series" },
    h("header", h("h2", "Over time"), controls),
    h(
      "div.charts",
      specs.map((spec) => chart(points, spec)),
    ),
    query.values && card(null, valuesTable(points)),
  );
}
