// The table of op by target.

const OPS_AT_A_TIME = 100;

// An op's counts and reasons are flat lists, in which each five numbers are a row.
function* rowsOf(numbers) {
  for (let at = 0; at < numbers.length; at += 5) yield numbers.slice(at, at + 5);
}

// An op's counts by state and its reasons, for each key that `keyOf` gives to a target and a check.
function tally(op, filters, keyOf) {
  const cells = new Map();
  const allowed = ([target, check, dtype]) => filters.targets[target] && filters.checks[check] && filters.dtypes[dtype];
  for (const [target, check, , outcome, count] of [...rowsOf(op.counts)].filter(allowed)) {
    if (!filters.outcomes[outcome]) continue;
    const key = keyOf(target, check), state = matrix.outcomes[outcome][1];
    if (!cells.has(key)) cells.set(key, { counts: {}, reasons: new Map() });
    cells.get(key).counts[state] = (cells.get(key).counts[state] ?? 0) + count;
  }
  for (const [target, check, , state, message] of [...rowsOf(op.reasons)].filter(allowed)) {
    const cell = cells.get(keyOf(target, check)), { name, symbol } = matrix.states[state];
    if (cell?.counts[name]) cell.reasons.set(`${state} ${message}`, { symbol, text: matrix.messages[message] });
  }
  return cells;
}

// Why an op has no result under the filters, on one target or on any. It is empty if only the verdict hides them.
function whyUntried(op, filters, target) {
  const { dtype, check } = filters.wanted;
  let rows = [...rowsOf(op.counts)];
  const had = (column, names) => [...new Set(rows.map((row) => names[row[column]]))].filter(Boolean).sort().join(", ");
  if (dtype && matrix.chosen_dtypes.length && !matrix.chosen_dtypes.includes(dtype))
    return `The run took only ${matrix.chosen_dtypes.join(", ")}.`;
  if (!rows.some((row) => filters.dtypes[row[2]]))
    return `It has no sample in ${dtype}. Its samples are in ${had(2, matrix.dtypes) || "no dtype"}.`;
  rows = rows.filter((row) => filters.dtypes[row[2]]);
  if (!rows.some((row) => filters.checks[row[1]]))
    return `The check ${check} took none of its samples. These did: ${had(1, matrix.checks)}.`;
  const there = (row) => filters.checks[row[1]] && (target === undefined ? filters.targets[row[0]] : row[0] === target);
  if (rows.some(there)) return "";
  const isReference = target !== undefined && targetName(target) === byId("reference")?.textContent;
  if (isReference) return "The reference has results only where it is at fault.";
  return matrix.noun === "op" ? "None of its samples ran on this target." : "It has no result of its own here. See the model, above.";
}

function targetName(target) {
  const { backend, device, mode } = matrix.targets[target];
  return `${backend}-${device}-${mode}`;
}

const statesIn = ({ counts }) => matrix.states.filter(({ name }) => counts[name]);

function untried(reason, attributes) {
  return element("td", attributes, chip("unsupported", "not compared", reason), element("small", { class: "why" }, reason));
}

function drawCell(cell, attributes) {
  const present = statesIn(cell), gravest = present[0], { counts } = cell;
  const total = Object.values(counts).reduce((sum, count) => sum + count);
  const title = present.map(({ name, label }) => `${thousands(counts[name])} ${label}`).join(", ");
  const [reason] = cell.reasons.values(), why = reason && element("small", { class: "why" }, reason.text);
  if (present.every(({ name }) => matrix.not_compared.includes(name))) {
    return element("td", attributes, chip(gravest.name, present.length > 1 ? `${thousands(total)} not compared` : title, title), why);
  }
  if (present.length === 1) return element("td", attributes, chip(gravest.name, thousands(total), title));
  if (gravest.name === "agree" && 2 * counts.agree < total) {
    const label = chip("agree", `only ${thousands(counts.agree)} of ${thousands(total)}`, title);
    label.className = "chip partly";
    return element("td", attributes, label, why);
  }
  const shares = present.map(({ name }) => element("span", { class: name, style: `flex-grow: ${counts[name]}` }));
  return element(
    "td",
    attributes,
    chip(gravest.name, `${thousands(counts[gravest.name])}/${thousands(total)}`, title),
    element("div", { class: "bar", title }, shares),
  );
}

function drawCells(op, cells, columns, filters) {
  if (!cells.size) return untried(whyUntried(op, filters), { colspan: columns.length || 1 });
  return columns.map((target) => {
    const attributes = { "data-target": targetName(target) };
    if (cells.has(target)) return drawCell(cells.get(target), attributes);
    const reason = whyUntried(op, filters, target), isReference = targetName(target) === byId("reference")?.textContent;
    if (reason && !isReference) return untried(reason, attributes);
    return element("td", { ...attributes, class: "quiet", title: reason || "No result has that verdict." }, "–");
  });
}

function drawOp(op, cells, columns, filters) {
  const toggle = element("button", { type: "button", "aria-expanded": false }, op.name);
  const row = element("tr", { class: "op" }, element("th", { scope: "row" }, toggle), drawCells(op, cells, columns, filters));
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
  const cells = [...tally(op, filters, (target, check) => target * width + check)].sort(([a], [b]) => a - b);
  const rows = cells.map(([key, cell]) =>
    element(
      "tr",
      {},
      [targetName(Math.floor(key / width)), matrix.checks[key % width]].map((name) => element("td", {}, name)),
      element("td", {}, statesIn(cell).map(({ name, label }) => chip(name, `${thousands(cell.counts[name])} ${label}`))),
      element("td", { class: "quiet" }, [...cell.reasons.values()].map(({ symbol, text }) => element("div", {}, `${symbol} ${text}`))),
    ),
  );
  const titles = ["Target", "Check", "Results", "Why some were not compared"].map((title) => element("th", { scope: "col" }, title));
  const own = filters.bestFirst(findings.filter((finding) => finding.op === op.name));
  return element(
    "div",
    {},
    rows.length ? element("table", { class: "checks" }, element("tr", {}, titles), rows) : note(whyUntried(op, filters)),
    own.length > 0 && [element("h4", {}, counted(own.length, "finding")), ...own.map((finding) => drawFinding(finding, filters))],
  );
}

// It returns how many ops the filters leave.
function drawMatrix(filters, place) {
  const columns = [...matrix.targets.keys()].filter((target) => filters.targets[target]);
  const headings = columns.map((target) => {
    const { backend, device, mode } = matrix.targets[target];
    return element("th", { scope: "col" }, backend, element("small", {}, `${device} · ${mode}`));
  });
  const grid = byId("matrix"), showsUntried = verdictMatches(filters.chosen.verdict, "", "unsupported");
  grid.tHead.replaceChildren(element("tr", {}, element("th", { scope: "col", class: "noun" }, matrix.noun), headings));
  const rows = matrix.ops
    .filter(filters.op)
    .map((op) => [op, tally(op, filters, (target) => target)])
    .filter(([op, cells]) => cells.size || (showsUntried && whyUntried(op, filters)));
  const drawRow = ([op, cells]) => drawOp(op, cells, columns, filters);
  paged(grid.tBodies[0], byId("op-more"), rows, OPS_AT_A_TIME, drawRow, `${matrix.noun}s`, place?.ops);
  for (const toggle of grid.querySelectorAll(".op button")) if (place?.openOps.includes(toggle.textContent)) toggle.click();
  byId("op-count").textContent = shareOf(rows.length, matrix.ops.length);
  if (!rows.length) byId("op-more").append(`No ${matrix.noun} matches.`);
  return rows.length;
}
