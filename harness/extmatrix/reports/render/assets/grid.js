// The grid, with its filters and its choice of axes.

const VARYING = varying(CELLS);
const MOST_ROWS = 40;
const MOST_LABELLED = 4;
const MEANINGS = {
  passed: "tests ran and passed",
  built: "builds, but not shown to run",
  failed: "the extension or the combination",
  error: "the machine or the tool",
  xfailed: "failed as expected",
  rejected: "cannot work, so not tried",
  cancelled: "interrupted",
};

// The axes that the column's value settles, as torch's does CUDA's under `cuda: auto`.
function settledBy(cells, column) {
  const groups = [...groupBy(cells, (cell) => cell[column]).values()];
  if (groups.length === cells.length) return [];
  const free = new Set(groups.flatMap((group) => varying(group)));
  return VARYING.filter((axis) => axis !== column && !free.has(axis));
}

// A row for each combination, unless the grid would be too long or mostly empty.
function usualSplit(columns, rows, rest) {
  const size = (axes) => groupBy(CELLS, (cell) => describe(cell, axes)).size;
  const lines = size([rows, ...rest]);
  if (rest.length && lines > MOST_ROWS) return rest.includes("compiler") ? "compiler" : rest[0];
  const slots = [...groupBy(CELLS, (cell) => describe(cell, [columns, rows])).values()];
  const sparse = rest.length > 0 && CELLS.length < 0.6 * lines * size([columns]);
  return sparse && slots.every((slot) => slot.length <= MOST_LABELLED) ? "none" : "rest";
}

function layout(state) {
  const pick = (wanted, ...defaults) => [wanted, ...defaults].find((a) => DATA.axes.includes(a));
  const others = (...taken) => VARYING.filter((axis) => !taken.includes(axis));
  const spread = VARYING.includes("torch") ? "torch" : others("extension", state.rows)[0];
  const columns = pick(state.columns, spread, "torch");
  const settled = settledBy(CELLS, columns);
  const rows = pick(state.rows, others(columns, ...settled)[0], "extension");
  const rest = others(columns, rows, ...settled);
  const asked = ["rest", "none"].includes(state.then) ? state.then : pick(state.then);
  const then = asked ?? usualSplit(columns, rows, rest);
  const inner = then === "rest" ? rest : rest.filter((axis) => axis === then);
  const within = rest.filter((axis) => !inner.includes(axis));
  return { columns, rows, then, settled: settled.filter((a) => a !== rows), inner, within };
}

function buildControls() {
  const change = ({ target }) => setState({ [target.name]: target.value });
  const filter = (label, name, values) =>
    values.length > 0 && select(label, name, [["", "all"], ...values.map((v) => [v, v])], change);
  const valuesOf = (key) => distinct(CELLS.map((cell) => cell[key]).filter(Boolean));
  const axes = DATA.axes.filter((axis, at) => at < 6 || VARYING.includes(axis));
  const choices = axes.map((axis) => [axis, AXIS_NAMES[axis]]);
  const input = ({ target }) => setState({ q: target.value }, true);
  const search = h("input", { type: "search", name: "q", placeholder: "id or message", input });
  const clear = () => setState(Object.fromEntries(FILTERS.map((key) => [key, null])));
  const byAxis = VARYING.map((axis) => filter(AXIS_NAMES[axis], axis, valuesOf(axis)));
  fill($("controls"), { submit: (event) => event.preventDefault() }, [
    h("div", null,
      h("label", null, "Search", search),
      filter("Status", "status", DATA.statuses.filter((s) => CELLS.some((c) => c.status === s))),
      filter("Cause", "cause", valuesOf("cause")),
      filter("Only", "only", MARKS.filter((mark) => CELLS.some((cell) => cell[mark]))),
      h("button", { type: "button", id: "clear", click: clear }, "Clear filters"),
      h("div", { class: "axes" },
        select("Columns", "columns", choices, change),
        select("Rows", "rows", choices, change),
        select("Then by", "then", [["rest", "all others"], ["none", "nothing"], ...choices], change))),
    byAxis.length > 0 &&
      h("details", { id: "by-axis" }, h("summary", null, "Filter by axis"), h("div", null, byAxis)),
  ]);
  const present = DATA.statuses.filter((status) => CELLS.some((cell) => cell.status === status));
  fill($("legend"), null, present.map((s) => h("span", null, badge(s), " ", MEANINGS[s])));
  $("grid").addEventListener("keydown", moveInGrid);
}

function chip(cell, within, dense) {
  const marks = marksOf(cell);
  const about = [cell.status, cell.cause, ...marks].filter(Boolean).join(", ");
  const why = cell.cause ? shared(cell.findings)[0]?.[2] : "";
  const reason = ["failed", "rejected", "error"].includes(cell.status) ? cell.cause : cell.status;
  const label = describe(cell, within);
  const marked = marks.length ? " marked" : "";
  const attributes = {
    class: `badge ${cell.status}${dense ? marked : label ? "" : " terse"}`,
    href: cellLink(cell),
    title: `${cell.id}\n${about}${why ? `\n${why}` : ""}`,
    "aria-label": `${cell.id}: ${about}`,
    tabindex: -1,
  };
  if (dense) return h("a", attributes);
  const tags = marks.map((mark) => h("b", null, mark));
  return h("a", attributes, reason, tags, label && h("small", null, label));
}

const sortedGroups = (cells, key) => [...groupBy(cells, key)].sort(([a], [b]) => natural(a, b));

function gridTable(cells, { columns, rows, settled, inner, within }) {
  const heads = sortedGroups(cells, (cell) => cell[columns]);
  const slots = groupBy(cells, (cell) => describe(cell, [columns, rows, ...inner]));
  const dense = [...slots.values()].some((slot) => slot.length > MOST_LABELLED);
  const row = (label, members) => {
    const byColumn = groupBy(members, (cell) => cell[columns]);
    const slot = ([value]) => (byColumn.get(value) ?? []).map((cell) => chip(cell, within, dense));
    return h("tr", null,
      h("th", { scope: "row" }, label),
      heads.map((head) => h("td", null, h("div", { class: dense && "dense" }, slot(head)))));
  };
  const body = ([value, members]) => {
    const label = axisLabel(rows, value);
    if (!inner.length) return h("tbody", null, row(label, members));
    const title = h("th", { scope: "rowgroup", colspan: heads.length + 1 }, h("span", null, label));
    const parts = sortedGroups(members, (cell) => describe(cell, inner));
    return h("tbody", null, h("tr", null, title), parts.map((part) => row(...part)));
  };
  const head = ([value, members]) =>
    h("th", { scope: "col", style: `width: ${85 / heads.length}%` }, axisLabel(columns, value), h("small", null, describe(members[0], settled)));
  const constant = DATA.axes.filter((a) => !VARYING.includes(a) && a !== columns && a !== rows);
  const corner = h("th", null, h("small", null, describe(cells[0], constant)));
  return h("table", { class: "grid", "aria-label": "Cells; move with the arrow keys" },
    h("thead", null, h("tr", null, corner, heads.map(head))),
    sortedGroups(cells, (cell) => cell[rows]).map(body));
}

function renderGrid(state, cells) {
  const chosen = layout(state);
  const values = { ...state, ...chosen };
  for (const control of $("controls").querySelectorAll("[name]")) {
    const value = values[control.name] ?? "";
    if (control.value !== value) control.value = value;
  }
  if (VARYING.some((axis) => state[axis])) $("by-axis").open = true;
  $("clear").hidden = !FILTERS.some((key) => state[key]);
  const total = count(CELLS.length, "cell");
  $("shown").textContent = cells.length < CELLS.length ? `${cells.length} of ${total}` : total;
  $("grid").replaceChildren(cells.length ? gridTable(cells, chosen) : h("p", null, "No cell matches."));
  $("grid").querySelector("a")?.setAttribute("tabindex", 0);
}

// The grid is one stop for Tab, however many cells it holds.
function moveInGrid(event) {
  const from = event.target.closest("a");
  if (!from || event.altKey || event.ctrlKey || event.metaKey) return;
  const all = [...$("grid").querySelectorAll("a")];
  const at = all.indexOf(from);
  const slot = from.closest("td");
  const above = (link) => link.closest("td") !== slot && link.closest("td").cellIndex === slot.cellIndex;
  const to = {
    ArrowLeft: () => all[at - 1],
    ArrowRight: () => all[at + 1],
    ArrowUp: () => all.slice(0, at).findLast(above),
    ArrowDown: () => all.slice(at).find(above),
    Home: () => all[0],
    End: () => all.at(-1),
  }[event.key]?.();
  if (!to) return;
  event.preventDefault();
  for (const stop of $("grid").querySelectorAll('[tabindex="0"]')) stop.tabIndex = -1;
  to.tabIndex = 0;
  to.focus();
}
