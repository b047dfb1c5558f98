// The causes, under their topics. A topic stands where its gravest cause does.

const causes = embedded("cause-data").map((cause, index) => ({ ...cause, rank: index + 1 }));
const HARM_STATES = { crash: "crash", "silent wrong answer": "differ" };
const [TOPICS_AT_A_TIME, CAUSES_AT_A_TIME, FINDINGS_AT_A_TIME] = [25, 4, 20];

function harmChip({ harm, known }) {
  if (known) return chip("known", `known ${harm}`);
  return harm in HARM_STATES ? chip(HARM_STATES[harm], harm, harm) : element("span", { class: "chip mild" }, harm);
}

function drawCause(cause, matching) {
  const reach = [cause.backends.join(", "), cause.ops.length > 1 && counted(cause.ops.length, "op")];
  const heading = [
    element("span", { class: "quiet rank" }, String(cause.rank)),
    harmChip(cause),
    element("span", { class: "title" }, cause.title),
    element("span", { class: "tag" }, cause.ordinary ? "ordinary inputs" : "edge inputs"),
    cause.regressed && element("span", { class: "tag" }, "regressed"),
    element("span", { class: "quiet" }, reach.filter(Boolean).join(" · ")),
  ];
  return disclosure("cause", heading, () => causeBody(cause, matching));
}

function causeBody(cause, [best, ...others]) {
  const link = element("a", { href: address({ search: cause.id, at: "causes" }) }, cause.id);
  const hidden = cause.findings.length - others.length - 1;
  return element(
    "div",
    {},
    factList([["Link", link], ["History", cause.history], ["Deliberate", cause.deliberate], ["Joined by", cause.joined_by], ["Bug report", cause.report]]),
    findingBody(best),
    others.length > 0 && [element("h4", {}, `What else it affects: ${counted(others.length, "finding")}`), pagedList(others, FINDINGS_AT_A_TIME, drawFinding)],
    hidden > 0 && note(`The filters hide ${counted(hidden, "more finding")}.`),
  );
}

function drawTopic([topic, own]) {
  const count = own.length > 1 && element("span", { class: "quiet" }, counted(own.length, "cause"));
  const list = pagedList(own, CAUSES_AT_A_TIME, (pair) => drawCause(...pair));
  return element("section", { class: "topic" }, element("h3", {}, element("span", {}, topic), count), list);
}

// It returns how many causes the filters leave.
function drawCauses(filters) {
  const listed = causes
    .map((cause) => [cause, cause.findings.map((index) => findings[index]).filter(filters.finding)])
    .filter(([, matching]) => matching.length);
  const topics = [...Map.groupBy(listed, ([cause]) => cause.topic)];
  const none = causes.length ? "No cause matches." : "The run has no causes.";
  byId("topics").replaceChildren(listed.length ? pagedList(topics, TOPICS_AT_A_TIME, drawTopic, "topics") : note(none));
  byId("cause-count").textContent = `${shareOf(listed.length, causes.length)}, in ${counted(topics.length, "topic")}`;
  if (listed.length === 1) byId("topics").querySelector(".cause").open = true;
  return listed.length;
}
