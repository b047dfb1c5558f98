import base64
import dataclasses
import itertools
import json
import os
import select
import shutil
import socket
import subprocess
import time

import pytest
import typer
from typer.testing import CliRunner

from difftest._cli.causes import known
from difftest._cli.causes import show as show_command
from difftest._cli.diff import diff
from difftest._cli.report import report
from difftest._data.findings import Finding
from difftest._data.results import Result


@pytest.fixture
def store(tmp_path):
    """Writes a run's folder. Results and findings are given by the fields that matter to the test."""
    serial = itertools.count()
    common = {
        "op": "add",
        "backend": "ms",
        "spelling": "s",
        "device": "cpu",
        "mode": "eager",
        "check": "output",
        "dtype": "float32",
    }

    def write(results, findings=(), **info):
        folder = tmp_path / f"run{next(serial)}"
        folder.mkdir()
        backends = {"ms": {"versions": {"mindspore": "2.10.0"}}, "torch": {"versions": {"torch": "2.13.0"}}}
        manifest = {
            "format": 1,
            "options": {},
            "backends": backends,
            "reference": "torch-cpu-eager",
            "state": "finished",
        }
        (folder / "run.json").write_text(json.dumps(manifest | info))
        rows = (
            Result(**common | {"sample": f"s{index}", "verdict": "agree"} | given).to_json()
            for index, given in enumerate(results)
        )
        (folder / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        entries = [
            Finding(
                **common | {"id": f"f{index}", "sample": "s", "verdict": "differ", "kind": "value"} | given
            )
            for index, given in enumerate(findings)
        ]
        (folder / "findings.json").write_text(json.dumps([dataclasses.asdict(each) for each in entries]))
        return folder

    return write


@pytest.fixture
def command():
    """Runs `report`, `diff`, `show` or `known`. Errors are raised, where the real entry point would print them."""
    app = typer.Typer()
    app.command()(report)
    app.command()(diff)
    app.command("show")(show_command)
    app.command()(known)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def written(command, tmp_path):
    """The text that an option of `report` writes."""

    def write(folder, option):
        assert command("report", folder, option, tmp_path / "written").exit_code == 0
        return (tmp_path / "written").read_text(encoding="utf-8")

    return write


class Browser:
    """One tab of headless Chromium, driven over the DevTools pipe."""

    def __init__(self, executable, profile):
        self.channel, theirs = socket.socketpair()
        flags = [
            "--headless",
            "--remote-debugging-pipe",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
        ] + (["--no-sandbox"] if os.geteuid() == 0 else [])
        # Chromium wants the pipe on descriptors 3 and 4.
        self.process = subprocess.Popen(
            [
                "sh",
                "-c",
                'exec "$@" 3<&0 4<&0 </dev/null',
                "sh",
                executable,
                *flags,
                f"--user-data-dir={profile}",
            ],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        theirs.close()
        self.serial, self.pending, self.events, self.session = itertools.count(1), b"", [], {}

    def attach(self):
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.pending:
            assert select.select([self.channel], [], [], 120)[0], "Chromium does not answer"
            data = self.channel.recv(1 << 20)
            assert data, "Chromium has ended"
            self.pending += data
        message, _, self.pending = self.pending.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def send(self, method, **params):
        number = next(self.serial)
        request = {"id": number, "method": method, "params": params, **self.session}
        self.channel.sendall(json.dumps(request).encode() + b"\0")
        while (reply := self.receive()).get("id") != number:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def open(self, path, fragment=""):
        self.path = path
        # Through a blank page, since a change of fragment alone loads nothing.
        for url in ("about:blank", path.as_uri() + fragment):
            self.events.clear()
            self.send("Page.navigate", url=url)
            while not self.seen("Page.loadEventFired"):
                self.receive()
        # A full history drops entries, and may drop the one that a test goes back to.
        self.send("Page.resetNavigationHistory")
        self.await_disclosures()

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "the page did not get there"
            time.sleep(0.01)

    def await_disclosures(self):
        """An opened `details` draws its body on the event `toggle`, which is queued and not sent at once."""
        self.wait_for(lambda: not self.texts("details[open] > summary:only-child"))

    def run(self, script):
        reply = self.send("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.run(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(node => node.textContent)"
        )

    def style(self, selector, name):
        return self.run(f"getComputedStyle(document.querySelector({json.dumps(selector)})).{name}")

    def click(self, selector):
        self.run(f"document.querySelector({json.dumps(selector)}).click()")
        self.await_disclosures()

    def choose(self, **filters):
        self.run(
            f"for (const [name, value] of Object.entries({json.dumps(filters)})) {{"
            "  const field = document.getElementById('filters').elements[name];"
            "  field.value = value; field.dispatchEvent(new Event('input', {bubbles: true})); }"
        )

    def resize(self, width, height=800):
        self.send(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.run("new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))")

    def press(self, key, shift=False):
        for kind in ("keyDown", "keyUp"):
            self.send(
                "Input.dispatchKeyEvent",
                type=kind,
                key=key,
                code=key,
                windowsVirtualKeyCode=9,
                modifiers=8 * shift,
            )

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])

    def complaints(self):
        return self.seen("Runtime.exceptionThrown", "Log.entryAdded")

    def close(self):
        self.channel.close()
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    executable = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if executable is None:
        pytest.skip("Chromium is not on PATH")
    tab = Browser(executable, tmp_path_factory.mktemp("profile"))
    try:
        tab.attach()
        yield tab
    finally:
        tab.close()


@pytest.fixture
def show(browser, command):
    def open_report(folder, fragment=""):
        assert command("report", folder).exit_code == 0
        browser.open(folder / "report.html", fragment)
        return browser

    browser.resize(1280)
    yield open_report
    assert browser.complaints() == []
