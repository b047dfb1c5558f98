
const NOT_COMPARED = ["unsupported", "skipped", "error"];
const form = byId("filters");
const fields = ["search", "verdict", "backend", "dtype", "mode", "check"];

function verdictMatches(wanted, verdict, state) {
  if (wanted === "new") return ["differ", "crash", "timeout"].includes(state);
  if (wanted === "not compared") return NOT_COMPARED.includes(state);
  return !wanted || wanted === verdict || wanted === state;
}

function nameMatcher(search) {
  const text = search.trim().toLowerCase();
  if (!text.includes("*")) return (name) => name.toLowerCase().includes(text);
  const parts = text.split(/\*+/).map((part) => part.replace(/\W/g, "\\$&"));
  const pattern = new RegExp(`^${parts.join(".*")}$`, "i");
  return (name) => pattern.test(name);
}

// The filters, as a yes or no for each entry of the lists that the counts index.
function readFilters() {
  const chosen = Object.fromEntries(fields.map((name) => [name, form.elements[name].value]));
  const allows = (name, value) => !chosen[name] || chosen[name] === value;
  const named = nameMatcher(chosen.search);
  return {
    chosen,
    named,
    targets: matrix.targets.map(({ backend, mode }) => allows("backend", backend) && allows("mode", mode)),
    checks: matrix.checks.map((check) => allows("check", check)),
    dtypes: matrix.dtypes.map((dtype) => allows("dtype", dtype)),
    outcomes: matrix.outcomes.map(([verdict, state]) => verdictMatches(chosen.verdict, verdict, state)),
    finding: (finding) =>
      named(finding.op) &&
      allows("backend", finding.backend) &&
      allows("check", finding.check) &&
      finding.modes.some((mode) => allows("mode", mode)) &&
      (!chosen.dtype || finding.dtypes.includes(chosen.dtype)) &&
      verdictMatches(chosen.verdict, finding.verdict, findingState(finding)),
  };
}

// An op's counts by state, for each key that `keyOf` gives to a target and a check.
function tally({ counts }, filters, keyOf) {
  const cells = new Map();
  for (let at = 0; at < counts.length; at += 5) {
    const target = counts[at], check = counts[at + 1], dtype = counts[at + 2], outcome = counts[at + 3];
    if (!(filters.targets[target] && filters.checks[check] && filters.dtypes[dtype] && filters.outcomes[outcome])) continue;
    const key = keyOf(target, check);
    if (!cells.has(key)) cells.set(key, {});
    const cell = cells.get(key), state = matrix.outcomes[outcome][1];
    cell[state] = (cell[state] ?? 0) + counts[at + 4];
  }
  return cells;
}

const statesIn = (cell) => matrix.states.filter(({ name }) => cell[name]);

function drawCell(cell) {
  if (!cell) return element("td", { class: "quiet", title: "no results" }, "–");
  const present = statesIn(cell), gravest = present[0].name;
  const total = Object.values(cell).reduce((sum, count) => sum + count);
  const title = present.map(({ name, label }) => `${thousands(cell[name])} ${label}`).join(", ");
  if (present.length === 1) return element("td", {}, chip(gravest, thousands(total), title));
  const shares = present.map(({ name }) => element("span", { class: name, style: `flex-grow: ${cell[name]}` }));
  return element(
    "td",
    {},
    chip(gravest, `${thousands(cell[gravest])}/${thousands(total)}`, title),
    element("div", { class: "bar", title }, shares),
  );
}

function drawOp(op, cells, columns, filters) {
  const toggle = element("button", { type: "button", "aria-expanded": false }, op.name);
  const row = element("tr", { class: "op" }, element("th", { scope: "row" }, toggle), columns.map((target) => drawCell(cells.get(target))));
  row.addEventListener("click", () => {
    const open = toggle.ariaExpanded === "true";
    toggle.ariaExpanded = !open;
    if (open) row.nextElementSibling.remove();
    else row.after(element("tr", { class: "opened" }, element("td", { colspan: columns.length + 1 }, opBody(op, filters))));
  });
  return row;
}

function opBody(op, filters) {
  const width = matrix.checks.length;
  const cells = tally(op, filters, (target, check) => target * width + check);
  const reasons = new Map([...cells.keys()].map((key) => [key, []]));
  for (let at = 0; at < op.reasons.length; at += 4) {
    const [target, check, state, message] = op.reasons.slice(at, at + 4);
    const key = target * width + check, { name, symbol } = matrix.states[state];
    if (cells.get(key)?.[name]) reasons.get(key).push(element("div", {}, `${symbol} ${matrix.messages[message]}`));
  }
  const rows = [...cells.keys()].sort((a, b) => a - b).map((key) => {
    const { backend, device, mode } = matrix.targets[Math.floor(key / width)];
    const names = [`${backend}-${device}-${mode}`, matrix.checks[key % width]].map((name) => element("td", {}, name));
    const cell = cells.get(key);
    const chips = statesIn(cell).map(({ name, label }) => chip(name, `${thousands(cell[name])} ${label}`));
    return element("tr", {}, names, element("td", {}, chips), element("td", { class: "quiet" }, reasons.get(key)));
  });
  const titles = ["Target", "Check", "Results", "Why some were not compared, in any dtype"];
  const own = findings.filter((finding) => finding.op === op.name && filters.finding(finding));
  return element(
    "div",
    {},
    element("table", {}, element("tr", {}, titles.map((title) => element("th", { scope: "col" }, title))), rows),
    own.length > 0 && [element("h3", {}, counted(own.length, "finding")), ...own.map(drawFinding)],
  );
}

function draw() {
  const filters = readFilters();
  const columns = [...matrix.targets.keys()].filter((target) => filters.targets[target]);
  const headings = columns.map((target) => {
    const { backend, device, mode } = matrix.targets[target];
    return element("th", { scope: "col" }, backend, element("small", {}, `${device} · ${mode}`));
  });
  const table = byId("matrix");
  table.tHead.replaceChildren(element("tr", {}, element("th", { scope: "col" }, "Op"), headings));
  const rows = matrix.ops
    .filter((op) => filters.named(op.name))
    .map((op) => [op, tally(op, filters, (target) => target)])
    .filter(([, cells]) => cells.size);
  paged(table.tBodies[0], byId("op-more"), rows, 100, ([op, cells]) => drawOp(op, cells, columns, filters));
  byId("op-count").textContent = `${thousands(rows.length)} of ${thousands(matrix.ops.length)}`;
  if (!rows.length) byId("op-more").append("No op matches.");

  const listed = findings.filter(filters.finding);
  paged(byId("finding-list"), byId("finding-more"), listed, 50, drawFinding);
  byId("finding-count").textContent = `${thousands(listed.length)} of ${thousands(findings.length)}`;
  if (!listed.length) byId("finding-more").append(findings.length ? "No finding matches." : "The run lists no findings.");
  return filters.chosen;
}

// The filters live in the address, so that a view can be passed on.
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (!fields.some((name) => given.has(name))) return;
  for (const name of fields) form.elements[name].value = given.get(name) ?? "";
}

function update() {
  const chosen = Object.entries(draw()).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
}

const choices = {
  backend: matrix.targets.map(({ backend }) => backend),
  mode: matrix.targets.map(({ mode }) => mode),
  dtype: [...matrix.dtypes].sort(new Intl.Collator("en", { numeric: true }).compare),
  check: [...matrix.checks].sort(),
};
for (const [name, values] of Object.entries(choices)) {
  form.elements[name].append(...[...new Set(values)].filter(Boolean).map((value) => new Option(value, value)));
}
form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => {
  form.reset();
  update();
});
addEventListener("hashchange", () => {
  if (!location.hash.includes("=")) return;
  readAddress();
  draw();
});
readAddress();
draw();
