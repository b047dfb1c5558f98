// What the filters let through.

const form = byId("filters");
const FIELDS = ["search", "verdict", "backend", "dtype", "mode", "check", "order"];

function verdictMatches(wanted, verdict, state) {
  if (wanted === "new") return ["differ", "crash", "timeout"].includes(state);
  if (wanted === "not compared") return matrix.not_compared.includes(state);
  return !wanted || wanted === state || (wanted === verdict && state !== "rejected");
}

function searchable(finding, withCause) {
  const { id, title, topic, harm } = causes[finding.cause];
  return {
    names: [finding.op, ...finding.spellings],
    texts: [finding.id, finding.sample, finding.message, finding.title, ...(withCause ? [id, title, topic] : [])],
    labels: withCause ? [harm] : [],
  };
}

// Where a list of the matrix's is filtered, the answer is a yes or no for each of its entries.
function filtersFrom(chosen) {
  const search = parseSearch(chosen.search ?? ""), wanted = { ...search.chosen, ...chosen };
  const allows = (name, value) => [chosen[name], search.chosen[name]].every((own) => !own || own === value);
  const found = new Set(findings.filter((finding) => search.matches(searchable(finding, true))));
  const foundOps = new Set([...found].map(({ op }) => op));
  const otherDtype = (finding) => wanted.dtype !== finding.dtype && wanted.dtype;
  const isAllowed = (finding) =>
    found.has(finding) &&
    allows("backend", finding.backend) &&
    allows("check", finding.check) &&
    finding.modes.some((mode) => allows("mode", mode)) &&
    (!wanted.dtype || finding.dtypes.some((dtype) => allows("dtype", dtype))) &&
    verdictMatches(chosen.verdict, finding.verdict, findingState(finding));
  // A finding that the search finds only through its cause, or whose example has another dtype, comes later.
  const distance = (finding) => 2 * !search.matches(searchable(finding, false)) + Boolean(otherDtype(finding));
  const reasonsOf = (op) => [...rowsOf(op.reasons)].map((reason) => matrix.messages[reason.at(-1)]);
  return {
    chosen,
    wanted,
    otherDtype,
    targets: matrix.targets.map(({ backend, mode }) => allows("backend", backend) && allows("mode", mode)),
    checks: matrix.checks.map((check) => allows("check", check)),
    dtypes: matrix.dtypes.map((dtype) => allows("dtype", dtype)),
    outcomes: matrix.outcomes.map(([verdict, state]) => verdictMatches(chosen.verdict, verdict, state)),
    op: (op) => foundOps.has(op.name) || search.matches({ names: [op.name, ...op.spellings], texts: reasonsOf(op) }),
    bestFirst: (some) => some.filter(isAllowed).sort((first, second) => distance(first) - distance(second)),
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
