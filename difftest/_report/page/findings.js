// One finding, with its evidence and its script.

const findings = embedded("finding-data").map((finding, index) => ({ ...finding, index }));
let details; // The details are most of the file, so they are parsed when the first finding is opened.

function findingState(finding) {
  return finding.known ? "known" : finding.verdict in states ? finding.verdict : "error";
}

function detailsOf(finding) {
  details ??= embedded("detail-data");
  return details[finding.index];
}

function drawFinding(finding, filters) {
  const scope = [finding.device, finding.modes.join(", "), finding.check, finding.dtypes.join(", ")];
  const tags = [finding.known && "known", finding.edge && `input: ${finding.edge}`, finding.label];
  const heading = [
    chip(findingState(finding), finding.kind || finding.verdict),
    element("code", {}, finding.spellings.join(", ") || finding.op),
    element("b", {}, finding.backend),
    element("span", { class: "quiet" }, scope.filter(Boolean).join(" · ")),
    ...tags.filter(Boolean).map((tag) => element("span", { class: "tag" }, tag)),
    element("span", { class: "quiet end" }, counted(finding.count, "result")),
  ];
  return disclosure("finding", heading, () => findingBody(finding, filters));
}

function findingBody(finding, filters) {
  const { examples, command, is_portable, path, source, plot, ...own } = detailsOf(finding);
  const example = examples[filters.otherDtype(finding)], { call, values, facts } = example ?? own;
  const inDtype = example ? `, in ${finding.dtype}` : "";
  const reference = byId("reference")?.textContent ?? "the reference";
  const what = values.are_gradients ? " gradients" : "";
  const block = (title, text) =>
    text && element("div", {}, element("h4", {}, title), element("pre", {}, text));
  return element(
    "div",
    {},
    block(values.are_gradients ? "Call, differentiated with respect to its inputs" : "Call", call),
    element(
      "div",
      { class: "sides" },
      block(`Expected${what}, from ${reference}`, values.expected),
      block(`Actual${what}, from ${finding.backend}`, values.actual),
    ),
    values.elements.length > 0 && drawElements(values),
    factList([...facts, ["Finding", finding.id], ["Cause", causes[finding.cause].id]]),
    plot.length > 0 && [element("h4", {}, `Error against input${inDtype}`), drawPlot(plot)],
    source && copyable(`Script${inDtype}: ${path}`, source),
    /arrays(\.\d+)?\.npz/.test(source) &&
      note("The script reads its large arrays from arrays.npz, which lies beside it in the run's folder."),
    path && !source && note(`The script ${path} is not in the run's folder, or is too large to show.`),
    command && copyable(`Run it again, ${is_portable ? "from any folder" : "in the project's folder"}`, command),
  );
}

function drawElements({ elements, are_gradients }) {
  return [
    element("h4", {}, `Elements${are_gradients ? " of the gradient" : ""} that differ`),
    table(["Index", "Actual", "Right"], elements),
  ];
}

function copyable(title, text) {
  const code = element("pre", { class: "source", tabindex: 0 }, text);
  const copy = button("Copy", async (node) => {
    try {
      await navigator.clipboard.writeText(text);
      node.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(code);
      node.textContent = "Selected";
    }
  });
  return [element("h4", {}, title, copy), code];
}
