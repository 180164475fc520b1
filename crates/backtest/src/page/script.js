// Shows the backtest. Every string from the data goes into the page as text, never as markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const report = data.report;
const start = Date.parse(report.from);
const length = Date.parse(report.to) - start;
const MINUTE = 60 * 1000;
const DAY = 24 * 60 * MINUTE;
const SIMULATION_COLOURS = 6;
const MAX_INCIDENTS_SHOWN = 50;
const MARGIN = { left: 46, right: 16, top: 10, bottom: 22 };

/** @param {string} tag @param {string} className @param {...(Node|string)} children @returns {HTMLElement} */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} tag @param {Object<string, string|number>} attributes @param {string} [text] @returns {SVGElement} */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

/** A browser would otherwise break a flag at its dashes. @param {string} text @returns {(Node|string)[]} */
function unbrokenFlags(text) {
  return text.split(/(--\S+)/).map((part) => (part.startsWith("--") ? element("span", "word", part) : part));
}

/** Column 0 is the recorded side. @param {number} column @returns {string} */
function sideClass(column) {
  return `side-${column === 0 ? 0 : 1 + ((column - 1) % SIMULATION_COLOURS)}`;
}

/** @param {number} column @returns {HTMLElement} */
function swatch(column) {
  return element("i", `swatch ${sideClass(column)}`);
}

/** In UTC, as the heading is. @param {number} time @returns {string} */
function formatTime(time) {
  const text = new Date(time).toISOString();
  if (length > DAY) return `${text.slice(5, 10)} ${text.slice(11, 16)}`;
  return text.slice(11, length > 5 * MINUTE ? 16 : 19);
}

/** @param {number} value @returns {string} */
function formatNumber(value) {
  return value.toLocaleString("en", { maximumSignificantDigits: value < 100 ? 3 : undefined, maximumFractionDigits: 0, roundingPriority: "morePrecision" });
}

/** The smallest of 1, 2 or 5 times a power of ten that is at least `least`. @param {number} least @returns {number} */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least);
}

/** Round times, with room for each label. @param {number} width @returns {number[]} */
function timeTicks(width) {
  const steps = [1 / 6, 0.5, 1, 2, 5, 10, 15, 30, 60, 180, 360, 720, 1440].map((minutes) => minutes * MINUTE);
  const least = length / Math.max(1, Math.floor(width / 70));
  const step = steps.find((candidate) => candidate >= least) ?? Math.ceil(least / DAY) * DAY;
  const ticks = [];
  for (let time = Math.ceil(start / step) * step; time < start + length; time += step) ticks.push(time);
  return ticks;
}

/** @param {SVGElement} svg @param {number[][]} lines @param {(point: number|null) => void} showPoint */
function drawChart(svg, lines, showPoint) {
  const { width, height } = svg.getBoundingClientRect();
  const plotWidth = width - MARGIN.left - MARGIN.right;
  const points = lines[0].length;
  const highest = Math.max(...lines.flat()) || 1;
  const step = roundStep(highest / 4);
  const steps = Math.ceil(highest / step);
  const x = (share) => MARGIN.left + share * plotWidth;
  const y = (value) => MARGIN.top + (1 - value / (step * steps)) * (height - MARGIN.top - MARGIN.bottom);

  svg.replaceChildren();
  for (let index = 0; index <= steps; index++) {
    const level = y(index * step);
    svg.append(shape("line", { class: "grid", x1: x(0), x2: x(1), y1: level, y2: level }));
    svg.append(shape("text", { x: x(0) - 6, y: level + 4, "text-anchor": "end" }, formatNumber(index * step)));
  }
  for (const time of timeTicks(plotWidth)) {
    svg.append(shape("text", { x: x((time - start) / length), y: height - 6, "text-anchor": "middle" }, formatTime(time)));
  }
  lines.forEach((line, column) => {
    const path = line.map((value, index) => `${x(index / (points - 1))},${y(value)}`).join(" ");
    if (column === 0) svg.append(shape("polygon", { class: sideClass(0), points: `${x(0)},${y(0)} ${path} ${x(1)},${y(0)}` }));
    svg.append(shape("polyline", { class: sideClass(column), points: path }));
  });

  const cursor = shape("line", { class: "cursor", y1: MARGIN.top, y2: y(0), visibility: "hidden" });
  svg.append(cursor);
  svg.onpointermove = (event) => {
    const share = Math.min(1, Math.max(0, (event.clientX - svg.getBoundingClientRect().left - x(0)) / plotWidth));
    for (const [name, value] of [["x1", x(share)], ["x2", x(share)], ["visibility", "visible"]]) cursor.setAttribute(name, value);
    showPoint(Math.round(share * (points - 1)));
  };
  svg.onpointerleave = () => {
    cursor.setAttribute("visibility", "hidden");
    showPoint(null);
  };
}

/** @param {string} title @param {string} field */
function addChart(title, field) {
  const lines = data.series.map((series) => series[field]);
  const heading = element("div", "chart-heading");
  const showPoint = (point) => {
    const time = point === null ? "" : formatTime(start + (length * point) / (lines[0].length - 1));
    const label = (name, column) => (point === null ? name : `${name}: ${formatNumber(lines[column][point])}`);
    const legend = data.columns.map((name, column) => element("span", "", swatch(column), label(name, column)));
    heading.replaceChildren(element("h3", "", title, element("small", "", time)), ...legend);
  };
  showPoint(null);
  const svg = shape("svg", { role: "img", "aria-label": `${title} over time` });
  document.getElementById("charts").append(element("section", "card", heading, svg));
  drawChart(svg, lines, showPoint);
  addEventListener("resize", () => drawChart(svg, lines, showPoint));
}

/** @param {string} title @param {string[]} lines */
function addNote(title, lines) {
  if (lines.length === 0) return;
  const list = element("ul", "", ...lines.map((line) => element("li", "", ...unbrokenFlags(line))));
  document.getElementById("notes").append(element("section", "card", element("h3", "", title), list));
}

function showMeasures() {
  const headings = data.columns.map((name, column) => element("th", "", swatch(column), ...unbrokenFlags(name)));
  const row = ({ name, cells }) => element("tr", "", element("th", "", name), ...cells.map((cell) => element("td", "", cell)));
  document.querySelector("#measures table").append(
    element("thead", "", element("tr", "", element("td", ""), ...headings)),
    element("tbody", "", ...data.rows.map(row)),
  );
}

function showNotes() {
  const incidents = report.storageIncidents.map(({ at, message }) => `${formatTime(Date.parse(at))} ${message}`);
  const hidden = incidents.splice(MAX_INCIDENTS_SHOWN).length;
  if (hidden > 0) incidents.push(`and ${hidden} more, which --output json lists`);
  addNote("Storage incidents in the recording", incidents);
  addNote("About this recording", report.warnings);
  addNote("What a replay cannot know", report.limits);
  addNote("Flags", [report.simulated, ...report.compared].map(({ name, flags }) => `${name}: ${flags.join(" ") || "the defaults"}`));
}

document.getElementById("period").textContent = data.period;
document.getElementById("verdicts").append(...data.verdicts.map((verdict, index) => element("p", "", swatch(index + 1), ...unbrokenFlags(verdict))));
showMeasures();
showNotes();
addChart(report.recorded.costIsEstimate ? "Cost an hour, with estimates" : "Cost an hour", "costPerHour");
addChart("Nodes", "nodes");
addChart("Pending pods", "pendingPods");
