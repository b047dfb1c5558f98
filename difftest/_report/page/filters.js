// What the filters let through.

const form = byId("filters");
const FIELDS = ["search", "verdict", "backend", "dtype", "mode", "check"];

function verdictMatches(wanted, verdict, state) {
  if (wanted === "new") return ["differ", "crash", "timeout"].includes(state);
  if (wanted === "not compared") return matrix.not_compared.includes(state);
  return !wanted || wanted === state || (wanted === verdict && state !== "rejected");
}

// A search with a `*` in it is a glob for a whole text. Any other is found anywhere in one.
function textMatcher(search) {
  const wanted = search.trim().toLowerCase();
  if (!wanted.includes("*")) return (text) => text.toLowerCase().includes(wanted);
  const parts = wanted.split(/\*+/).map((part) => part.replace(/\W/g, "\\$&"));
  const pattern = new RegExp(`^${parts.join(".*")}$`, "is");
  return (text) => pattern.test(text);
}

function searchable(finding) {
  const { id, title, topic, harm } = causes[finding.cause];
  return [finding.op, finding.id, ...finding.spellings, finding.sample, finding.message, id, title, topic, harm];
}

// Where a list of the matrix's is filtered, the answer is a yes or no for each of its entries.
function filtersFrom(chosen) {
  const allows = (name, value) => !chosen[name] || chosen[name] === value;
  const matches = textMatcher(chosen.search ?? "");
  const found = new Set(findings.filter((finding) => searchable(finding).some(matches)));
  const foundOps = new Set([...found].map(({ op }) => op));
  const messages = matrix.messages.map(matches);
  return {
    chosen,
    targets: matrix.targets.map(({ backend, mode }) => allows("backend", backend) && allows("mode", mode)),
    checks: matrix.checks.map((check) => allows("check", check)),
    dtypes: matrix.dtypes.map((dtype) => allows("dtype", dtype)),
    outcomes: matrix.outcomes.map(([verdict, state]) => verdictMatches(chosen.verdict, verdict, state)),
    op: (op) =>
      [op.name, ...op.spellings].some(matches) ||
      foundOps.has(op.name) ||
      [...rowsOf(op.reasons)].some((reason) => messages[reason.at(-1)]),
    finding: (finding) =>
      found.has(finding) &&
      allows("backend", finding.backend) &&
      allows("check", finding.check) &&
      finding.modes.some((mode) => allows("mode", mode)) &&
      (!chosen.dtype || finding.dtypes.includes(chosen.dtype)) &&
      verdictMatches(chosen.verdict, finding.verdict, findingState(finding)),
  };
}

function chosenInForm() {
  return Object.fromEntries(FIELDS.map((name) => [name, form.elements[name].value]).filter(([, value]) => value));
}

function offer(name, values) {
  const { options } = form.elements[name];
  for (const value of values) {
    if (![...options].some((option) => option.value === value)) options.add(new Option(value, value));
  }
}

function showInForm(chosen) {
  for (const name of FIELDS) {
    // A link may name a value that this run lacks. It then filters as it says, and shows that nothing was compared.
    if (name !== "search" && chosen[name]) offer(name, [chosen[name]]);
    form.elements[name].value = chosen[name] ?? "";
  }
}
