// @ts-check
// Draws the report from the JSON that data.rs embeds in the page.
"use strict";

/**
 * @typedef {{name: string, label: string, zones: string[], size: ?{min: number, max: number}, price: ?string}} Group
 * @typedef {{used: number, total: number}} Usage
 * @typedef {"kept" | "added" | "removed"} Outcome
 * @typedef {{name: string, group: ?string, zone: ?string, outcome: Outcome, code: ?string, why: string,
 *   progress: ?{caption: string, lines: string[]}, devices?: string[], notes?: string[],
 *   usage: {cpu: Usage, memory: Usage, gpu?: Usage, devices?: Usage, slots: Usage},
 *   pods: string[]}} NodeTile
 * @typedef {{title: string, details: string[], pods: string[]}} PendingPods
 * @typedef {{title: string, lines: string[], names: string[]}} ProgressCard
 * @typedef {{blocker: string, causes: {code: string}[], nodes: string[], pricePerHour: number, estimated: boolean}} BlockerCost
 * @typedef {{scaleUpPerHour: number, scaleDownPerHour: number, replacePerHour: number,
 *   estimated: {scaleUp: boolean, scaleDown: boolean, replace: boolean}, blockers: BlockerCost[], unpricedGroups: string[]}} Prices
 * @typedef {{changes: string[], strandedPods: {pod: string}[], strandedVolumes: {claim: string}[],
 *   whileNodesExist?: {strandedPods: {pod: string}[], unreplacedPods: {pod: string}[]},
 *   leftOut: {object: string, message: string}[]}} WhatIf
 * @typedef {{time: string, groups: Group[], nodes: NodeTile[], pendingPods: PendingPods[], prices: ?Prices,
 *   replace: ProgressCard[], due: ProgressCard[], replacements: ProgressCard[], preview: ?string, costSummary: ?string,
 *   holds: ProgressCard[], launches: ProgressCard[], disruptions: ProgressCard[], verdict: ProgressCard[],
 *   whatIf: ?WhatIf, whatIfSummary: ?string, warnings: string[]}} Report
 */

/** When more nodes than this are shown, tiles lose their captions so that more of them fit on the screen. */
const MAX_CAPTIONED_TILES = 150;
/** How many tiles, groups and notes a list has before the reader asks for more. This keeps a large cluster's page quick. */
const TILES_PER_PAGE = 200;
const GROUPS_PER_PAGE = 48;
const NOTES_PER_PAGE = 12;
/** Once this many tiles are drawn, further groups are drawn only as they scroll near the screen. */
const MAX_EAGER_TILES = 400;
/** A card lists this many names and counts the rest. */
const NAMES_PER_CARD = 6;
/** The class in style.css that colours each outcome. */
const OUTCOME_CLASSES = { kept: "stays", added: "comes", removed: "goes" };
/** A plan says what is to happen, so a node that it removes is still there. */
const OUTCOME_WORDS = { kept: "stays", added: "to add", removed: "to remove" };
/** Control characters, and those that reorder text. */
const UNPRINTABLE = /[\u0000-\u001f\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g;
const INTEGER_FORMAT = new Intl.NumberFormat("en");

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {Report} */
const report = JSON.parse(byId("data").textContent ?? "");
const search = /** @type {HTMLInputElement} */ (byId("search"));
const dialog = /** @type {HTMLDialogElement} */ (byId("detail"));
const groupsByName = new Map(report.groups.map((group) => [group.name, group]));
/** @type {Map<?string, number>} How many nodes each group has now, in all zones. */
const groupSizes = new Map();
for (const node of report.nodes) {
  if (node.outcome !== "added") groupSizes.set(node.group, (groupSizes.get(node.group) ?? 0) + 1);
}
/** @type {string[] | undefined} The searchable text of each node, by index. It is built at the first search. */
let searchTexts;
let tilesDrawn = 0;
/** @type {WeakMap<Element, () => Node>} For each placeholder, the function that draws its tiles. */
const lazyTiles = new WeakMap();
const placeholderObserver = new IntersectionObserver(
  (entries) => {
    for (const entry of entries) {
      if (!entry.isIntersecting) continue;
      placeholderObserver.unobserve(entry.target);
      const drawTiles = lazyTiles.get(entry.target);
      if (drawTiles) entry.target.replaceWith(drawTiles());
    }
  },
  { rootMargin: "800px" },
);

/** @param {string} text */
function printable(text) {
  return text.replace(UNPRINTABLE, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);
}

/** Gives each group that the text mentions its short name. @param {string} text */
function shorten(text) {
  return text.replace(/[^ ,;:()]*[^ ,;:().]/g, (word) => groupsByName.get(word)?.label ?? word);
}

/**
 * Builds an element. Strings become text nodes, so a name from the cluster is never read as HTML.
 * @param {string} tag @param {string} classes @param {...(Node | string)} children
 */
function element(tag, classes, ...children) {
  const result = document.createElement(tag);
  if (classes) result.className = classes;
  for (const child of children) result.append(typeof child === "string" ? printable(shorten(child)) : child);
  return result;
}

/** @param {number} number @param {string} noun */
function count(number, noun) {
  return `${INTEGER_FORMAT.format(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} price @param {boolean} isEstimate */
function hourly(price, isEstimate) {
  return `${isEstimate ? "~" : ""}${price.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: price < 1 ? 4 : 2 })}/h`;
}

/** @param {string[]} names */
function nameList(names) {
  let text = names.slice(0, NAMES_PER_CARD).join(", ");
  if (names.length > NAMES_PER_CARD) text += ` and ${names.length - NAMES_PER_CARD} more`;
  return element("p", "names", text);
}

/** @param {string} text */
function paragraph(text) {
  return element("p", "", text);
}

/** @param {NodeTile[]} nodes @param {Outcome} outcome */
function countNodes(nodes, outcome) {
  return nodes.filter((node) => node.outcome === outcome).length;
}

/**
 * Draws the first page of the items, and a button that doubles how many are shown.
 * @template T @param {T[]} items @param {number} pageSize @param {string} classes @param {(item: T) => Node} drawItem
 */
function pagedList(items, pageSize, classes, drawItem) {
  const list = element("div", classes);
  const button = element("button", "more");
  const showMore = () => {
    const shown = list.childElementCount;
    list.append(...items.slice(shown, shown + Math.max(pageSize, shown)).map(drawItem));
    button.textContent = `Show more (${items.length - list.childElementCount} left)`;
    button.hidden = list.childElementCount === items.length;
  };
  button.onclick = showMore;
  showMore();
  return element("div", "", list, button);
}

/** "1.5 of 4", in the given unit. @param {Usage} usage @param {number} unit */
function describeShare(usage, unit) {
  /** @param {number} amount */
  const inUnit = (amount) => Number((amount / unit).toFixed(2));
  return `${inUnit(usage.used)} of ${usage.total ? inUnit(usage.total) : "?"}`;
}

/** @param {NodeTile} node */
function describeUsage(node) {
  const { cpu, memory, gpu, devices, slots } = node.usage;
  let text = `${describeShare(cpu, 1000)} CPU, ${describeShare(memory, 2 ** 30)} GiB`;
  if (gpu) text += `, ${describeShare(gpu, 1)} GPUs`;
  if (devices) text += `, ${devices.used}% of its devices`;
  if (slots.total) text += `, ${describeShare(slots, 1)} volume slots`;
  return text;
}

/** @param {NodeTile} node */
function showNodeDialog(node) {
  const closeButton = element("button", "more", "Close");
  closeButton.onclick = () => dialog.close();
  const location = `${node.group ?? "no group"} · ${node.zone ?? "any zone"}`;
  dialog.replaceChildren(
    element("h2", OUTCOME_CLASSES[node.outcome], node.name, element("small", "", location)),
    paragraph(node.code ? `Stays (${node.code}): ${node.why}` : `The plan is ${OUTCOME_WORDS[node.outcome]} this node.`),
    ...(!node.code && node.why ? [paragraph(`Consolidation: ${node.why}`)] : []),
    ...(node.notes ?? []).map(paragraph),
    ...(node.progress?.lines ?? []).map(paragraph),
    paragraph(describeUsage(node)),
    ...(node.devices ?? []).map(paragraph),
    element("h2", "", count(node.pods.length, "pod")),
    ...node.pods.map(paragraph),
    closeButton,
  );
  dialog.showModal();
}

/** @param {string} resource @param {Usage} usage */
function usageBar(resource, usage) {
  const fill = element("i", resource);
  fill.style.width = `${usage.total ? Math.min(100, (100 * usage.used) / usage.total) : 0}%`;
  return element("span", usage.total ? "bar" : "bar unknown", fill);
}

/** @param {NodeTile} node @param {boolean} isDense */
function nodeTile(node, isDense) {
  const tile = element("button", `tile ${OUTCOME_CLASSES[node.outcome]}`);
  // A tile has room for two facts.
  const facts = node.code ? [node.code] : [OUTCOME_WORDS[node.outcome], count(node.pods.length, "pod")];
  if (node.progress) facts[1] = node.progress.caption;
  const caption = facts.join(" · ");
  if (!isDense) tile.append(element("b", "", node.name), element("small", "", caption));
  for (const [resource, usage] of Object.entries(node.usage)) tile.append(usageBar(resource, usage));
  tile.title = `${printable(node.name)}: ${caption}\n${describeUsage(node)}`;
  tile.onclick = () => showNodeDialog(node);
  return tile;
}

/** @param {string} name @param {NodeTile[]} nodes */
function groupTitle(name, nodes) {
  const group = groupsByName.get(name);
  const added = countNodes(nodes, "added");
  const removed = countNodes(nodes, "removed");
  const here = nodes.length - added;
  const total = group ? (groupSizes.get(name) ?? 0) : here;
  // The size limits are for all of the group's zones, so the count beside them has to be too.
  const facts = [here === total || here === 0 ? count(total, "node") : `${here} of its ${count(total, "node")}`];
  if (here === 0 && total > 0) facts[0] += " elsewhere";
  if (group?.size) facts.push(`size ${group.size.min}–${group.size.max}`);
  if (group?.price) facts.push(`${group.price} each`);
  const title = element("h3", "", name || "In no group", element("small", "", facts.join(" · ")));
  title.title = printable(name);
  if (added) title.append(element("small", OUTCOME_CLASSES.added, `${added} ${OUTCOME_WORDS.added}`));
  if (removed) title.append(element("small", OUTCOME_CLASSES.removed, `${removed} ${OUTCOME_WORDS.removed}`));
  return title;
}

/** @param {string} name @param {NodeTile[]} nodes @param {boolean} isDense */
function groupCard(name, nodes, isDense) {
  const title = groupTitle(name, nodes);
  const drawTiles = () => pagedList(nodes, TILES_PER_PAGE, "tiles", (node) => nodeTile(node, isDense));
  const tilesOnFirstPage = Math.min(nodes.length, TILES_PER_PAGE);
  const isEager = tilesDrawn < MAX_EAGER_TILES || nodes.length === 0;
  tilesDrawn += tilesOnFirstPage;
  if (isEager) return element("section", "card group", title, drawTiles());

  // The placeholder gets about the height of its tiles, or every group would be near the screen at once.
  const placeholder = element("div", "");
  placeholder.style.height = `${tilesOnFirstPage + 30}px`;
  lazyTiles.set(placeholder, drawTiles);
  placeholderObserver.observe(placeholder);
  return element("section", "card group", title, placeholder);
}

/** @param {NodeTile} node */
function searchText(node) {
  const parts = [node.name, node.group, node.zone, node.code, node.why, OUTCOME_WORDS[node.outcome], ...node.pods];
  if (node.progress) parts.push(node.progress.caption, ...node.progress.lines);
  return parts.join("\n").toLowerCase();
}

/** @param {string} query */
function findNodes(query) {
  if (!query) return report.nodes;
  const texts = (searchTexts ??= report.nodes.map(searchText));
  return report.nodes.filter((_node, index) => texts[index].includes(query));
}

/**
 * Sorts nodes by zone and then by group. A group whose name matches the query is listed even if it has no nodes,
 * but then only once.
 * @param {NodeTile[]} nodes @param {string} query
 */
function byZoneAndGroup(nodes, query) {
  /** @type {Map<string, Map<string, NodeTile[]>>} */
  const zones = new Map();
  /** @param {string} zone @param {string} group @returns {NodeTile[]} */
  const ensureList = (zone, group) => {
    const groups = zones.get(zone) ?? new Map();
    zones.set(zone, groups);
    if (!groups.has(group)) groups.set(group, []);
    return groups.get(group);
  };
  /** @type {Map<?string, Set<string>>} */
  const zonesInUse = new Map();
  for (const node of nodes) zonesInUse.set(node.group, (zonesInUse.get(node.group) ?? new Set()).add(node.zone ?? ""));
  // The lists are made before they are filled, so that every zone has its groups in the same order.
  for (const group of report.groups) {
    const inUse = zonesInUse.get(group.name);
    if (inUse) {
      for (const zone of inUse) ensureList(zone, group.name);
    } else if (group.name.toLowerCase().includes(query)) {
      ensureList(group.zones.length === 1 ? group.zones[0] : "", group.name);
    }
  }
  for (const node of nodes) ensureList(node.zone ?? "", node.group ?? "").push(node);
  return zones;
}

/** @param {string} query */
function drawZones(query) {
  const nodes = findNodes(query);
  const isDense = nodes.length > MAX_CAPTIONED_TILES;
  // "Any zone" has the empty name, and comes last.
  const zones = [...byZoneAndGroup(nodes, query)].sort(([a], [b]) => Number(!a) - Number(!b) || a.localeCompare(b));
  placeholderObserver.disconnect();
  tilesDrawn = 0;
  const sections = [];
  for (const [zone, groups] of zones) {
    const cards = pagedList([...groups], GROUPS_PER_PAGE, "", ([name, members]) => groupCard(name, members, isDense));
    sections.push(element("section", isDense ? "dense" : "", element("h2", "", zone || "Any zone"), cards));
  }
  byId("zones").replaceChildren(...sections);
  byId("matches").textContent = query ? `${count(nodes.length, "node")} found` : "Click a node for its pods and reasons";
}

/**
 * A heading with one card for each item, or nothing if there are no items.
 * @template T @param {string} title @param {T[]} items @param {(item: T) => Node[]} drawCard
 */
function noteSection(title, items, drawCard) {
  if (items.length === 0) return [];
  const cards = pagedList(items, NOTES_PER_PAGE, "", (item) => element("div", "card", ...drawCard(item)));
  return [element("h2", "", title), cards];
}

/** @param {WhatIf} whatIf */
function whatIfCard(whatIf) {
  const parts = [element("h3", "", report.whatIfSummary ?? ""), ...whatIf.changes.map(paragraph)];
  if (whatIf.strandedPods.length) {
    const pods = whatIf.strandedPods.map((stranded) => stranded.pod);
    parts.push(element("p", "stuck", "Pods that could not run"), nameList(pods));
  }
  const delayed = [...(whatIf.whileNodesExist?.strandedPods ?? []), ...(whatIf.whileNodesExist?.unreplacedPods ?? [])];
  if (delayed.length) {
    const pods = delayed.map((stranded) => stranded.pod);
    parts.push(element("p", "stuck", "Pods that could not run until the lost Nodes are deleted"), nameList(pods));
  }
  if (whatIf.leftOut.length) {
    parts.push(element("p", "stuck", "Left out"));
    parts.push(...whatIf.leftOut.map((entry) => paragraph(`${entry.object}: ${entry.message}`)));
  }
  if (whatIf.strandedVolumes.length) {
    const claims = whatIf.strandedVolumes.map((stranded) => stranded.claim);
    parts.push(element("p", "stuck", "Claims whose volumes are stranded"), nameList(claims));
  }
  return parts;
}

/** @param {PendingPods} pending */
function pendingPodsCard(pending) {
  const podCount = element("small", "", count(pending.pods.length, "pod"));
  const title = element("h3", pending.details.length ? "stuck" : "", pending.title, podCount);
  return [title, ...pending.details.map(paragraph), nameList(pending.pods)];
}

/** @param {ProgressCard} card */
function progressCard(card) {
  const parts = [element("h3", "", card.title), ...card.lines.map(paragraph)];
  if (card.names.length) parts.push(nameList(card.names));
  return parts;
}

/** @param {BlockerCost} cost */
function blockerCodes(cost) {
  return [...new Set(cost.causes.map((cause) => cause.code))].join(", ");
}

/** @param {BlockerCost} cost */
function blockerCard(cost) {
  const facts = element("small", "", `${hourly(cost.pricePerHour, cost.estimated)} · ${blockerCodes(cost)}`);
  return [element("h3", "", cost.blocker, facts), nameList(cost.nodes)];
}

/** @param {string} query */
function drawNotes(query) {
  /** @param {string} text */
  const matches = (text) => text.toLowerCase().includes(query);
  /** @type {PendingPods[]} */
  const pendingPods = [];
  for (const pending of report.pendingPods) {
    const wholeCardMatches = matches(pending.title) || pending.details.some(matches);
    const pods = wholeCardMatches ? pending.pods : pending.pods.filter(matches);
    if (pods.length) pendingPods.push({ ...pending, pods });
  }
  const blockers = (report.prices?.blockers ?? []).filter((cost) => [blockerCodes(cost), cost.blocker, ...cost.nodes].some(matches));
  /** @param {ProgressCard} card */
  const cardMatches = (card) => [card.title, ...card.lines, ...card.names].some(matches);
  byId("notes").replaceChildren(
    ...noteSection("What if", report.whatIf ? [report.whatIf] : [], whatIfCard),
    ...noteSection("Beside the other autoscaler", report.verdict, progressCard),
    ...noteSection("Pending pods", pendingPods, pendingPodsCard),
    ...noteSection("Requests and buffers", report.reservations.filter(cardMatches), progressCard),
    ...noteSection("Replace", report.replace.filter(cardMatches), progressCard),
    ...noteSection("Due", report.due.filter(cardMatches), progressCard),
    ...noteSection("Replacements under way", report.replacements.filter(cardMatches), progressCard),
    ...noteSection("Held", report.holds.filter(cardMatches), progressCard),
    ...noteSection("Launches under way", report.launches.filter(cardMatches), progressCard),
    ...noteSection("Removals under way", report.disruptions.filter(cardMatches), progressCard),
    ...noteSection("What keeps idle nodes", blockers, blockerCard),
    ...noteSection("Warnings", report.warnings.filter(matches), (warning) => [paragraph(warning)]),
  );
}

/** @param {number} number @param {string} colourClass @param {string} caption @param {string} note */
function totalCard(number, colourClass, caption, note) {
  const figure = element("b", number ? colourClass : "", INTEGER_FORMAT.format(number));
  return element("div", "card", figure, caption, element("small", "", note));
}

function drawTotals() {
  const { nodes, prices } = report;
  const added = countNodes(nodes, "added");
  const removed = countNodes(nodes, "removed");
  let pendingPods = 0;
  let unschedulablePods = 0;
  for (const pending of report.pendingPods) {
    pendingPods += pending.pods.length;
    if (pending.details.length) unschedulablePods += pending.pods.length;
  }
  const caveat = prices?.unpricedGroups.length ? " where prices are known" : "";
  // A replacement's saving is net of its new nodes, so those are not counted as a cost again.
  const netOfReplacements = report.replace.length ? " net of replacements" : "";
  const cost = prices ? `${report.replace.length ? "the scale-up " : ""}costs ${hourly(prices.scaleUpPerHour, prices.estimated.scaleUp)}${caveat}` : "";
  const isSavingEstimated = Boolean(prices?.estimated.scaleDown || prices?.estimated.replace);
  const saving = prices ? `saves ${hourly(prices.scaleDownPerHour + prices.replacePerHour, isSavingEstimated)}${netOfReplacements}${caveat}` : "";
  byId("totals").replaceChildren(
    totalCard(nodes.length - added, "", "nodes now", `${count(nodes.length - removed, "node")} after the plan`),
    totalCard(added, OUTCOME_CLASSES.added, "to add", cost),
    totalCard(removed, OUTCOME_CLASSES.removed, "to remove", saving),
    totalCard(unschedulablePods, "stuck", "unschedulable", `of ${count(pendingPods, "pending pod")}`),
  );
}

function drawSearchResults() {
  const query = search.value.trim().toLowerCase();
  drawZones(query);
  drawNotes(query);
}

byId("time").textContent = report.time;
byId("cost").textContent = report.costSummary;
byId("preview").textContent = report.preview;
byId("gpu-legend").hidden = !report.nodes.some((node) => node.usage.gpu);
byId("devices-legend").hidden = !report.nodes.some((node) => node.usage.devices);
search.oninput = drawSearchResults;
dialog.onclick = (event) => {
  // A click on the backdrop has the dialog itself as its target.
  if (event.target === dialog) dialog.close();
};
drawTotals();
drawSearchResults();
