// Every node is made here, from text: nothing that a user wrote is ever parsed as markup.

const $ = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const badge = (status, text = status) => h("span", { class: `badge ${status}` }, text);

// Our own advice marks commands with backticks.
const advice = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", null, part) : part));

function table(header, rows, kind = "") {
  const row = (tag, entries) => h("tr", null, entries.map((entry) => h(tag, null, entry)));
  const head = header && h("thead", null, row("th", header));
  const body = h("tbody", null, rows.map((entries) => row("td", entries)));
  return h("div", { class: "scroll" }, h("table", { class: `plain ${kind}` }, head, body));
}

function select(label, name, options, change) {
  const items = options.map(([value, text]) => h("option", { value }, text));
  return h("label", null, label, h("select", { name, "aria-label": label, change }, items));
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

const natural = new Intl.Collator("en", { numeric: true }).compare;
const distinct = (values) => [...new Set(values)].sort(natural);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const round = (value) => String(Number(value.toPrecision(3)));
const percent = (change) => `${change < 0 ? "−" : "+"}${Math.abs(change * 100).toFixed(1)}%`;

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${round(value)}\u00a0${units[unit]}`;
}

const microseconds = (value) => scaled(value, 1000, ["µs", "ms", "s"]);
const bytes = (value) => scaled(value, 1000, ["B", "kB", "MB", "GB"]);
const seconds = (value) => (value < 600 ? `${round(value)}\u00a0s` : `${round(value / 60)}\u00a0min`);
