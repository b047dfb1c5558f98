"""JUnit XML: a suite for each target, with a test for each op and check."""

from collections import Counter, defaultdict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from difftest._data.causes import Cause
from difftest._data.findings import Finding
from difftest._data.outcomes import Target
from difftest._data.results import FAILING
from difftest._report.facts import cause_facts
from difftest._report.summary import STATES, ResultGroup, Summary, gravest
from difftest._report.text import clipped, one_line, printable

_LEFT_OUT = ("unsupported", "skipped")
_TAGS: dict[str, str] = dict.fromkeys(FAILING, "failure")
_TAGS |= {"error": "error", "known": "skipped", "unsupported": "skipped", "skipped": "skipped"}
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_FINDINGS_SHOWN = 10
_Found = list[tuple[Cause, Finding]]


def render(summary: Summary) -> str:
    root = Element("testsuites", name="difftest")
    # Calls are batched, cached and run side by side, so a test's time is its results' share of the run's.
    seconds = summary.run.info.seconds if isinstance(summary.run.info.seconds, (int, float)) else 0.0
    per_result = seconds / max(summary.totals.total(), 1)
    times: dict[Element, float] = {root: seconds}
    findings: dict[tuple[str, Target, str], _Found] = defaultdict(list)
    for cause in summary.new_causes:
        for finding in (summary.findings[id] for id in cause.findings):
            for mode in [] if finding.known else finding.all_modes:
                target = Target(finding.backend, finding.device, mode)
                findings[finding.op, target, finding.check].append((cause, finding))

    suites = {
        target: _suite(root, str(target), summary.versions(target.backend)) for target in summary.targets
    }
    for key in sorted(summary.groups):
        op, target, check = key
        group = summary.groups[key]
        states = group.states()
        # Known and uncompared results get tests of their own, so that a test that passes holds only results that agree.
        known = Counter({state: states.pop(state) for state in ["known"] if state in states})
        left_out = Counter({state: states.pop(state) for state in _LEFT_OUT if state in states})
        for suffix, part in (("", states), (" known", known), (" not compared", left_out)):
            if part:
                test = _test(suites[target], f"{op}[{check}]{suffix}", part, group, findings[key])
                times[test] = part.total() * per_result
                times[suites[target]] = times.get(suites[target], 0.0) + times[test]
    for suite, kind, given in (
        ("baseline", "lost", summary.run.info.lost),
        ("required", "unmet", summary.run.info.unmet),
    ):
        if lines := [printable(line) for line in given]:
            test = SubElement(_suite(root, suite, ""), "testcase", classname="difftest", name="coverage")
            SubElement(test, "failure", type=kind, message=lines[0]).text = "\n".join(lines)
    if problems := summary.problems:
        test = SubElement(_suite(root, "difftest", ""), "testcase", classname="difftest", name="run")
        SubElement(test, "error", type="incomplete", message=problems[0]).text = "\n".join(problems)

    for element in (root, *root):
        for attribute, tag in _TOTALS.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    del root.attrib["skipped"]  # Jenkins' schema allows it only on a suite
    for element in (root, *root, *root.iter("testcase")):
        element.set("time", f"{times.get(element, 0.0):.3f}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _suite(root: Element, name: str, versions: str) -> Element:
    suite = SubElement(root, "testsuite", name=printable(name))
    if versions:
        SubElement(SubElement(suite, "properties"), "property", name="versions", value=printable(versions))
    return suite


def _test(suite: Element, name: str, states: Counter[str], group: ResultGroup, findings: _Found) -> Element:
    test = SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name))
    counts = ", ".join(f"{states[name]:,} {state.label}" for name, state in STATES.items() if states[name])
    state = gravest(states)
    if state not in _TAGS:
        SubElement(test, "system-out").text = counts
        return test
    lines = [
        ": ".join(filter(None, (example.sample, example.kind or shown, example.message)))
        for shown in STATES
        if shown in states
        for example in group.examples.get(shown, ())
    ]
    message = f"{counts}; {lines[0]}"
    if state in FAILING and findings:
        message = f"{findings[0][0].title} (cause {findings[0][0].id}); {counts}"
        for cause, finding in findings[:_FINDINGS_SHOWN]:
            lines += ["", *_described(cause, finding)]
    outcome = SubElement(test, _TAGS[state], type=state, message=one_line(message, 500))
    outcome.text = printable("\n".join(lines))
    return test


def _described(cause: Cause, finding: Finding) -> list[str]:
    labelled = {
        "cause": f"{cause.id}: {cause.title}",
        "finding": finding.id,
        **dict(cause_facts(cause, finding)),
        "reproducer": finding.repro,
        "rerun": finding.command,
    }
    return [f"{label}: {clipped(value, 1000)}" for label, value in labelled.items() if value]
