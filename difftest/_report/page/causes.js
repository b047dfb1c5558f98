// The causes, by rank or under their topics. A topic stands where its gravest cause does.

const causes = embedded("cause-data").map((cause, index) => ({ ...cause, rank: index + 1 }));
const HARM_STATES = { crash: "crash", "silent wrong answer": "differ" };
const [RANKS_AT_A_TIME, TOPICS_AT_A_TIME, FINDINGS_AT_A_TIME] = [40, 25, 20];

function harmChip({ harm, known }) {
  if (known) return chip("known", `known ${harm}`);
  if (harm in HARM_STATES) return chip(HARM_STATES[harm], harm, harm);
  return element("span", { class: "chip mild" }, harm);
}

// `matching` are the cause's findings that the filters leave, and the first stands for it.
function drawCause({ cause, matching }, filters, isOpen) {
  const distinct = (name) => [...new Set(matching.map((finding) => finding[name]))];
  const ops = distinct("op").length, otherDtype = filters.otherDtype(matching[0]);
  const reach = [distinct("backend").join(", "), ops > 1 && counted(ops, matrix.noun)];
  const tags = [cause.ordinary ? "ordinary inputs" : "edge inputs", otherDtype, cause.regressed && "regressed"];
  const heading = [
    element("span", { class: "quiet rank" }, String(cause.rank)),
    harmChip(cause),
    element("span", { class: "title" }, matching[0].title),
    ...tags.filter(Boolean).map((tag) => element("span", { class: "tag" }, tag)),
    element("span", { class: "quiet" }, reach.filter(Boolean).join(" · ")),
  ];
  const node = disclosure("cause", heading, () => causeBody(cause, matching, filters), isOpen);
  node.dataset.id = cause.id;
  return node;
}

function causeBody(cause, [best, ...others], filters) {
  const link = element("a", { href: address({ ...filters.chosen, cause: cause.id }) }, cause.id);
  const hidden = cause.findings.length - others.length - 1;
  const report = detailsOf(findings[cause.findings[0]]).report;
  return element(
    "div",
    {},
    factList([
      ["Link", link],
      ["History", cause.history],
      ["Deliberate", cause.deliberate],
      ["Joined by", cause.joined_by],
    ]),
    findingBody(best, filters),
    report && disclosure("report", "Bug report, in Markdown", () => element("div", {}, copyable(cause.report, report))),
    others.length > 0 && [
      element("h4", {}, `What else it affects: ${counted(others.length, "finding")}`),
      pagedList(others, FINDINGS_AT_A_TIME, (finding) => drawFinding(finding, filters)),
    ],
    hidden > 0 && note(`The filters hide ${counted(hidden, "more finding")}.`),
  );
}

function drawTopic([topic, own], drawOne) {
  const count = own.length > 1 && element("span", { class: "quiet" }, counted(own.length, "cause"));
  const heading = element("h3", {}, element("span", {}, topic), count);
  return element("section", { class: "topic" }, heading, own.map(drawOne));
}

// It returns how many causes the filters leave.
function drawCauses(filters, place) {
  const listed = causes
    .map((cause) => ({ cause, matching: filters.bestFirst(cause.findings.map((index) => findings[index])) }))
    .filter(({ matching }) => matching.length);
  const isOpen = (cause) => (place ? place.openCauses.includes(cause.id) : listed.length === 1);
  const drawOne = (entry) => drawCause(entry, filters, isOpen(entry.cause));
  const topics = filters.chosen.order && [...Map.groupBy(listed, ({ cause }) => cause.topic)];
  const list = topics
    ? pagedList(topics, TOPICS_AT_A_TIME, (topic) => drawTopic(topic, drawOne), "topics", place?.groups)
    : pagedList(listed, RANKS_AT_A_TIME, drawOne, "causes", place?.groups);
  const none = causes.length ? "No cause matches." : "The run has no causes.";
  byId("cause-list").replaceChildren(listed.length ? list : note(none));
  byId("cause-order").textContent = topics ? "by topic" : "gravest first";
  byId("cause-count").textContent =
    shareOf(listed.length, causes.length) + (topics ? `, in ${counted(topics.length, "topic")}` : "");
  return listed.length;
}

// Opens a cause that a link names, and returns its heading.
function revealCause(id) {
  const find = () => [...document.querySelectorAll(".cause")].find((node) => node.dataset.id === id);
  if (!find()) document.querySelector("#cause-list > div > .more button:last-child")?.click();
  const node = find();
  if (node) node.open = true;
  return node?.firstElementChild;
}
