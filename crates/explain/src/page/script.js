// @ts-check
"use strict";

/**
 * @typedef {{name: string, zones: string[], bounds: ?number[], price: ?number}} Group
 * @typedef {{name: string, group: ?string, zone: ?string, fate: "stays" | "comes" | "goes", code: ?string,
 *   why: string, bars: number[][], pods: string[]}} Tile
 * @typedef {{title: string, details: string[], pods: string[]}} Cause
 * @typedef {{code: string, blocker: string, nodes: string[], pricePerHour: number}} BlockerCost
 * @typedef {{scaleUpPerHour: number, scaleDownPerHour: number, blockers: BlockerCost[], unpricedGroups: string[]}} Prices
 * @typedef {{changes: string[], strandedPods: {pod: string}[], strandedVolumes: {claim: string}[]}} WhatIf
 * @typedef {{time: string, groups: Group[], nodes: Tile[], causes: Cause[], prices: ?Prices, whatIf: ?WhatIf,
 *   whatIfSummary: ?string, warnings: string[]}} Report
 */

/** With more nodes than this on show, they lose their captions. */
const DENSE_FROM = 150;
/** How many tiles and cards are drawn before the reader asks for more. */
const TILES_AT_ONCE = 200;
const CARDS_AT_ONCE = 12;
/** Groups past this many nodes are drawn only as they near the screen. */
const EAGER_TILES = 400;
const WHOLE = new Intl.NumberFormat("en");
const BARS = ["cpu", "memory", "slots"];
const FATES = { stays: "stays", comes: "added", goes: "removed" };

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {Report} */
const report = JSON.parse(byId("data").textContent ?? "");
const search = /** @type {HTMLInputElement} */ (byId("search"));
const dialog = /** @type {HTMLDialogElement} */ (byId("detail"));
const groups = new Map(report.groups.map((group) => [group.name, group]));
/** @type {string[] | undefined} What each node is searched by, made at the first search. */
let haystacks;
let tilesDrawn = 0;
/** @type {WeakMap<Element, () => Node>} What takes each placeholder's place. */
const postponed = new WeakMap();
const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearing.unobserve(target);
      target.replaceWith(postponed.get(target)?.() ?? "");
    }
  },
  { rootMargin: "800px" },
);

/**
 * The only way in which data reaches the page: strings become text nodes, with control characters spelt out.
 * @param {string} tag @param {string} classes @param {...(Node | string)} children
 */
function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  if (classes) made.className = classes;
  /** @param {string} character */
  const spell = (character) => `\\u{${character.charCodeAt(0).toString(16)}}`;
  const unsafe = /[\u0000-\u001f\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g;
  for (const child of children) made.append(typeof child === "string" ? child.replace(unsafe, spell) : child);
  return made;
}

/** @param {number} number @param {string} noun */
const count = (number, noun) => `${WHOLE.format(number)} ${noun}${number === 1 ? "" : "s"}`;
/** @param {number} price */
const hourly = (price) =>
  `${price.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: price < 1 ? 4 : 2 })}/h`;
/** @param {string[]} all */
const names = (all) =>
  element("p", "names", all.slice(0, 6).join(", ") + (all.length > 6 ? ` and ${all.length - 6} more` : ""));
/** @param {string} text */
const line = (text) => element("p", "", text);
/** @param {Tile[]} nodes @param {string} fate */
const tally = (nodes, fate) => nodes.filter((node) => node.fate === fate).length;

/**
 * Draws the first items, and a button for more.
 * @template T @param {T[]} items @param {number} step @param {string} classes @param {(item: T) => Node} draw
 */
function paged(items, step, classes, draw) {
  const list = element("div", classes);
  const more = element("button", "more");
  const extend = () => {
    const shown = list.childElementCount;
    list.append(...items.slice(shown, shown + Math.max(step, shown)).map(draw));
    more.textContent = `Show more (${items.length - list.childElementCount} left)`;
    more.hidden = list.childElementCount === items.length;
  };
  more.onclick = extend;
  extend();
  return element("div", "", list, more);
}

/** @param {Tile} node */
function usage(node) {
  const [cpu, memory, slots] = node.bars;
  /** @param {number[]} bar @param {number} unit */
  const share = ([used, all], unit) => `${+(used / unit).toFixed(2)} of ${all ? +(all / unit).toFixed(2) : "?"}`;
  const volumes = slots[1] ? `, ${share(slots, 1)} volume slots` : "";
  return `${share(cpu, 1000)} CPU, ${share(memory, 2 ** 30)} GiB${volumes}`;
}

/** @param {Tile} node */
function showDetail(node) {
  const close = element("button", "more", "Close");
  close.onclick = () => dialog.close();
  const place = [node.group ?? "no group", node.zone ?? "any zone"].join(" · ");
  dialog.replaceChildren(
    element("h2", node.fate, node.name, element("small", "", place)),
    line(node.code ? `Stays (${node.code}): ${node.why}` : `The plan has it ${FATES[node.fate]}.`),
    line(usage(node)),
    element("h2", "", count(node.pods.length, "pod")),
    ...node.pods.map(line),
    close,
  );
  dialog.showModal();
}

/** @param {Tile} node @param {boolean} dense */
function tile(node, dense) {
  const made = element("button", `tile ${node.fate}`);
  const caption = node.code ?? `${FATES[node.fate]} · ${count(node.pods.length, "pod")}`;
  if (!dense) made.append(element("b", "", node.name), element("small", "", caption));
  node.bars.forEach(([used, all], index) => {
    const fill = element("i", BARS[index]);
    fill.style.width = `${all ? Math.min(100, (100 * used) / all) : 0}%`;
    made.append(element("span", all ? "bar" : "bar unknown", fill));
  });
  made.title = `${node.name}: ${caption}\n${usage(node)}`;
  made.onclick = () => showDetail(node);
  return made;
}

/** @param {string} name @param {Tile[]} nodes @param {boolean} dense */
function groupCard(name, nodes, dense) {
  const { bounds, price } = groups.get(name) ?? {};
  const [comes, goes] = [tally(nodes, "comes"), tally(nodes, "goes")];
  const facts = [count(nodes.length - comes, "node"), bounds && `size ${bounds.join("–")}`, price && `${hourly(price)} each`];
  const title = element("h3", "", name || "In no group", element("small", "", facts.filter(Boolean).join(" · ")));
  if (comes) title.append(element("small", "comes", `+${comes} added`));
  if (goes) title.append(element("small", "goes", `−${goes} removed`));
  const tiles = () => paged(nodes, TILES_AT_ONCE, "tiles", (node) => tile(node, dense));
  const isEager = tilesDrawn < EAGER_TILES || !nodes.length;
  tilesDrawn += Math.min(nodes.length, TILES_AT_ONCE);
  if (isEager) return element("section", "card group", title, tiles());
  const placeholder = element("div", "");
  placeholder.style.height = `${Math.min(nodes.length, TILES_AT_ONCE) + 30}px`;
  postponed.set(placeholder, tiles);
  nearing.observe(placeholder);
  return element("section", "card group", title, placeholder);
}

/** @param {string} query */
function drawZones(query) {
  if (query) {
    haystacks ??= report.nodes.map((it) =>
      [it.name, it.group, it.zone, it.code, it.why, FATES[it.fate], ...it.pods].join("\n").toLowerCase(),
    );
  }
  const nodes = report.nodes.filter((_, index) => !query || haystacks?.[index].includes(query));
  /** @type {Map<string, Map<string, Tile[]>>} */
  const zones = new Map();
  /** @param {string} zone @param {string} group */
  const place = (zone, group) => {
    const inZone = zones.get(zone) ?? new Map();
    if (!inZone.has(group)) zones.set(zone, inZone.set(group, []));
    return inZone.get(group);
  };
  for (const group of report.groups.filter((it) => it.name.toLowerCase().includes(query))) {
    group.zones.forEach((zone) => place(zone, group.name));
  }
  nodes.forEach((node) => place(node.zone ?? "", node.group ?? "").push(node));
  const dense = nodes.length > DENSE_FROM;
  nearing.disconnect();
  tilesDrawn = 0;
  const sections = [...zones].sort(([a], [b]) => a.localeCompare(b)).map(([zone, inZone]) => {
    const cards = paged([...inZone], 4 * CARDS_AT_ONCE, "", ([name, members]) => groupCard(name, members, dense));
    return element("section", dense ? "dense" : "", element("h2", "", zone || "Any zone"), cards);
  });
  byId("zones").replaceChildren(...sections);
  byId("matches").textContent = query ? `${count(nodes.length, "node")} found` : "Click a node for its pods and reasons";
}

/** @param {string} query */
function drawNotes(query) {
  /** @param {string} text */
  const matches = (text) => text.toLowerCase().includes(query);
  /** @template T @param {string} title @param {T[]} items @param {(item: T) => Node[]} draw */
  const section = (title, items, draw) =>
    items.length ? [element("h2", "", title), paged(items, CARDS_AT_ONCE, "", (it) => element("div", "card", ...draw(it)))] : [];
  const causes = report.causes
    .map((it) => ([it.title, ...it.details].some(matches) ? it : { ...it, pods: it.pods.filter(matches) }))
    .filter((it) => it.pods.length);
  const blockers = (report.prices?.blockers ?? []).filter((it) => [it.code, it.blocker, ...it.nodes].some(matches));
  /** @param {string} title @param {string[]} all */
  const stranded = (title, all) => (all.length ? [element("p", "stuck", title), names(all)] : []);
  byId("notes").replaceChildren(
    ...section("What if", report.whatIf ? [report.whatIf] : [], (it) => [
      element("h3", "", report.whatIfSummary ?? ""),
      ...it.changes.map(line),
      ...stranded("Pods that could not run", it.strandedPods.map(({ pod }) => pod)),
      ...stranded("Claims whose volumes are stranded", it.strandedVolumes.map(({ claim }) => claim)),
    ]),
    ...section("Pending pods", causes, (it) => [
      element("h3", it.details.length ? "stuck" : "", it.title, element("small", "", count(it.pods.length, "pod"))),
      ...it.details.map(line),
      names(it.pods),
    ]),
    ...section("What keeps idle nodes", blockers, (it) => [
      element("h3", "", it.blocker, element("small", "", `${hourly(it.pricePerHour)} · ${it.code}`)),
      names(it.nodes),
    ]),
    ...section("Warnings", report.warnings.filter(matches), (it) => [line(it)]),
  );
}

function drawTotals() {
  const { nodes, prices } = report;
  const [comes, goes] = [tally(nodes, "comes"), tally(nodes, "goes")];
  /** @param {Cause[]} causes */
  const pods = (causes) => causes.reduce((sum, it) => sum + it.pods.length, 0);
  const stuck = pods(report.causes.filter((it) => it.details.length));
  const partly = prices?.unpricedGroups.length ? " where prices are known" : "";
  /** @param {number} number @param {string} colour @param {string} caption @param {string} note */
  const total = (number, colour, caption, note) =>
    element("div", "card", element("b", number ? colour : "", WHOLE.format(number)), caption, element("small", "", note));
  byId("totals").replaceChildren(
    total(nodes.length - comes, "", "nodes now", `${count(nodes.length - goes, "node")} after the plan`),
    total(comes, "comes", "to add", prices ? `costs ${hourly(prices.scaleUpPerHour)}${partly}` : ""),
    total(goes, "goes", "to remove", prices ? `saves ${hourly(prices.scaleDownPerHour)}${partly}` : ""),
    total(stuck, "stuck", "unschedulable", `of ${count(pods(report.causes), "pending pod")}`),
  );
}

function draw() {
  const query = search.value.trim().toLowerCase();
  drawZones(query);
  drawNotes(query);
}

byId("time").textContent = report.time;
search.oninput = draw;
dialog.onclick = (event) => event.target === dialog && dialog.close();
drawTotals();
draw();
