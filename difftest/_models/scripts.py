"""A faulty module's script: the plainest text that shows its fault in a fresh worker."""

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from difftest._data.arrays import Array
from difftest._data.files import encoded
from difftest._data.findings import NOT_SHOWN, Finding
from difftest._data.folders import PathHider, folders_here
from difftest._data.records import from_fields
from difftest._data.results import Result
from difftest._models import stand_ins
from difftest._models.examination import Examination
from difftest._models.faults import Fault
from difftest._models.script_body import ScriptBody
from difftest._models.script_parts import attribute, plain_import
from difftest._models.script_training import TrainingScriptBody
from difftest._models.worker import program as model_program
from difftest._source.formatting import formatted, remark
from difftest._source.rewriting import inlined, substituted, with_plain_tensors, without_alias
from difftest._source.scripts import DATA_FILE, LOAD_DATA, SCRIPT, heading, needed_settings, opening
from difftest._triage.titles import headline


class Script(NamedTuple):
    files: dict[str, bytes]
    label: str  # its finding's, which is empty unless the script does not show the fault


def script_for(found: Examination, fault: Fault, result: Result) -> Script:
    """It is run before it is returned."""
    loading = found.side.client.loading
    title = headline(from_fields(Finding, {**vars(result), "id": ""}))
    title = PathHider(folders_here([os.path.dirname(loading.file)])).text(title)
    body = TrainingScriptBody if fault.evidence else ScriptBody
    if importing := plain_import(loading):
        plain = _Writer(body(found, fault, plain=True), title, importing)
        if (kept := needed_settings(plain.settings, plain.shows)) is not None:
            return Script(plain.files(kept), "")
    whole = _Writer(body(found, fault, plain=False), title, None)
    label = "" if whole.shows(whole.settings) else NOT_SHOWN
    return Script(whole.files(whole.settings, label), label)


@dataclass
class _Writer:
    body: ScriptBody
    title: str
    importing: tuple[str, str] | None  # a plain script's import of the user's file, and that module's name

    def __post_init__(self) -> None:
        self.client, self.fault = self.body.side.client, self.body.fault
        self.is_asserted = self.fault.verdict == "differ" and self.fault.kind != "raises"
        self.seeding = model_program.seeding(self.client.kit, self.client.loading.seed)
        self.masks = model_program.masks_source(self.client.kit) * self.body.has_masks

    @cached_property
    def settings(self) -> list[str]:
        target = self.client.target
        own = self.body.adapter.optional_settings(target.device, target.mode, "output")
        # Without its seed or its masks a model gives other values, which only the worker's own would give away.
        random = [self.seeding, self.masks] * (self.body.wrong is not None or not self.is_asserted)
        return list(filter(None, [*own, self.client.kit.overrides, *random]))

    def shows(self, kept: Sequence[str]) -> bool:
        wrong, fault = self.body.wrong if self.importing else None, self.fault
        outcome = self.client.run_script(self.files(kept), "" if wrong is None else "actual")
        if not self.is_asserted:
            is_alike = outcome.error_type == fault.facts.get("error_type", "") or not self.importing
            return not outcome.ok and is_alike
        if wrong is None or outcome.error_type != AssertionError.__name__:
            return outcome.error_type == AssertionError.__name__
        if not isinstance(outcome.value, Array) or outcome.value.size != wrong.size:
            return False
        margin = fault.error.size / 10 if fault.error and np.isfinite(fault.error.size) else 0
        return np.allclose(outcome.value.values.reshape(wrong.shape), wrong, 1e-5, margin, equal_nan=True)

    def files(self, kept: Sequence[str], label: str = "") -> dict[str, bytes]:
        client, backend = self.client, self.client.backend
        omitted = [setting for setting in self.settings if setting not in kept]
        parts = [
            opening(backend.adapter, backend.info, client.target, "output", omitted),
            self._work(omitted),
        ]
        top = heading(self.title, backend.adapter, backend.info, client.target, label)
        files = {SCRIPT: encoded(top + formatted("\n\n".join(parts))), DATA_FILE: self._data}
        if client.loading.stand_ins is not None:
            files[stand_ins.ARCHIVE] = stand_ins.archive(client.kit.stand_ins)
        if client.loading.is_generated:
            files[Path(client.loading.file).name] = Path(client.loading.file).read_bytes()
        return files

    @cached_property
    def _data(self) -> bytes:
        np.savez(buffer := io.BytesIO(), **self.body.arrays)
        return buffer.getvalue()

    def _work(self, omitted: Sequence[str]) -> str:
        """All that follows the preamble."""
        kit, loading, body = self.client.kit, self.client.loading, self.body
        has_masks = body.has_masks and self.masks not in omitted
        lines = [
            LOAD_DATA * bool(body.arrays),
            *(line for line in body.lines if has_masks or line != body.masking),
        ]
        if self.fault.verdict == "timeout":
            watchdog = f"faulthandler.dump_traceback_later({self.client.limit:g}, exit=True)"
            lines = ["import faulthandler", remark("ends the script if it hangs"), watchdog, *lines]
        source = without_alias("\n".join(line.rstrip("\n") for line in lines if line))
        if self.importing is None:
            loaded = model_program.loading_source(kit, loading, has_masks, posted=True)
            return "\n".join([loaded, model_program.making_source(kit), source])
        importing, name = self.importing
        source = inlined(f"model = user.make_model()\n{source}", "find", attribute)
        source = with_plain_tensors(source, body.adapter, "bfloat16" in source)
        names = {"user": name, "f": "forward"} | ({} if "x1" in source else {"x0": "x"})
        source = substituted(source, names | ({} if "w1" in source else {"w0": "cotangent"}))
        prepared = model_program.preparing_source(kit, loading, has_masks) + self.seeding
        for setting in omitted:
            prepared = prepared.replace(setting, "")
        return "\n\n".join(
            [prepared, importing, re.sub(r"(?<=')user_model(?=')", Path(loading.file).stem, source)]
        )
