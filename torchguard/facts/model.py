"""What a model file holds: its format, devices and operators, read without torch and without unpickling."""

from __future__ import annotations

import io
import re
from collections import Counter
from typing import IO, NamedTuple

from torchguard.facts import model_format, pickles, script_code
from torchguard.facts.archive import Archive, DamagedError
from torchguard.facts.model_format import CHECKPOINT, EXPORT, OLD_CHECKPOINT, OLD_TORCHSCRIPT, TORCHSCRIPT

HELPERS_RECORD = "code/__torch__/torchguard.py"  # what `retarget` adds to an archive
_GPU_ONLY = re.compile(
    r"aten::(_?cudnn_(?!is_acceptable)\w+|_?miopen_\w+|_scaled_dot_product_(flash|efficient|cudnn)_attention|"
    r"_(flash|efficient)_attention_forward|_fused_dropout|_thnn_fused_\w+|_cslt_\w+|_sparse_semi_structured_\w+|"
    r"_?pin_memory|record_stream)|cuda::\w+"
)
_MAX_USES = 200


class Use(NamedTuple):
    """Something in a model's code that needs a device."""

    what: str
    device: str
    where: str
    operator: str = ""  # for an operator that exists only on the GPU

    def __str__(self) -> str:
        return f"{self.what} at {self.where}"


class Model:
    """Raises TooLargeError past a limit. Damage is recorded, since it is an answer."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.storages: Counter[str] = Counter()
        self.uses: list[Use] = []
        self.operators: dict[str, set[str]] = {}  # with the keyword arguments that each is given
        self.format_version: int | None = None
        self.written_by = ""
        self.damage = ""
        self.archive: Archive | None = None
        self.kind = "unknown"
        try:
            self._read(stream)
        except DamagedError as error:
            self.damage = str(error)

    def _read(self, stream: IO[bytes]) -> None:
        if not model_format.is_zip(model_format.first_bytes(stream)):
            self.kind = model_format.kind_of_plain(stream)
            if self.kind == OLD_CHECKPOINT:
                self._read_legacy(stream)
            return
        self.kind = "truncated"  # a zip's directory is at its end
        self.archive = archive = Archive(stream)
        self.kind = model_format.kind_of_archive(archive)
        for name in ("version", ".data/version"):
            if name in archive.records and (number := re.fullmatch(rb"(\d{1,9})\s*", archive.read(name))):
                self.format_version = int(number[1])
        self.written_by = _writer(self.kind, self.format_version, archive)
        if self.kind == EXPORT:
            self._read_export(archive)
        elif self.kind == OLD_TORCHSCRIPT:
            self.storages.update(
                map(bytes.decode, re.findall(rb'"device":\s*"([a-z]+[:\d]*)"', archive.read("model.json")))
            )
            self._read_code(archive, set())
        elif self.kind in (TORCHSCRIPT, CHECKPOINT):
            strings: set[str] = set()
            for name in archive.pickles:
                with archive.open(name) as record:
                    strings |= self._add_pickle(pickles.device_sites(io.BufferedReader(record)), name)  # type: ignore[type-var]
            self._read_code(archive, strings)

    def _read_legacy(self, stream: IO[bytes]) -> None:
        self.written_by = "torch 1.5 or older, or a later one asked for the legacy format"
        seek_legacy_object(stream)
        self._add_pickle(pickles.device_sites(stream), "the pickle")
        keys = pickles.literal(stream)
        if isinstance(keys, tuple) and keys and len(stream.read(8)) < 8:
            raise DamagedError("it ends before its tensors begin")

    def _add_pickle(self, sites: list[pickles.Site], name: str) -> set[str]:
        """Returns the strings that merely spell a device."""
        if name == "traced_inputs.pkl":
            return set()
        self.storages.update(site.device for site in sites if site.role == "storage")
        if self.kind == TORCHSCRIPT:
            for device in dict.fromkeys(site.device for site in sites if site.role == "device"):
                self._use(f"a Device attribute set to {device}", device, name)
        return {site.device for site in sites if site.role == "data"}

    def _use(self, what: str, device: str, where: str, operator: str = "") -> None:
        is_new_kind = not any((use.device, use.operator) == (device, operator) for use in self.uses)
        if is_new_kind or (len(self.uses) < _MAX_USES and device != "cpu"):
            self.uses.append(Use(what, device, where, operator))

    def _read_code(self, archive: Archive, strings: set[str]) -> None:
        computed = []
        for name in archive.code:
            code = archive.read(name).decode("latin-1")
            if name == HELPERS_RECORD:
                for device in set(re.findall(r'torch\.device\("([\w:]+)"\)', code)):
                    self._use(f"the device {device}", device, name)
                continue
            strings = strings | script_code.device_strings(code)
            line, counted = 1, 0
            for call in script_code.calls(code):
                line, counted = line + code.count("\n", counted, call.start), max(counted, call.start)
                is_known = call.operator in self.operators
                self.operators.setdefault(call.operator, set()).update(call.keywords)
                where = f"{name}:{line}"
                if call.operator == "aten::device" and not call.is_compared:
                    if literal := script_code.literal_device(code, call):
                        self._use(f"the device {literal[0]}", literal[0], where)
                    else:
                        computed.append(where)
                elif call.operator == "aten::cuda":
                    self._use("a .cuda() call", "cuda", where)
                elif script_code.asks_for_pinning(code, call):
                    self._use("pin_memory=True", "cuda", where)
                elif not is_known and _GPU_ONLY.fullmatch(call.operator):
                    where = script_code.source_line(archive, name, call.start)
                    self._use(f"the GPU operation {call.operator}", "cuda", where, call.operator)
        for device in sorted(strings) if computed else ():
            self._use(f"a device made from the string {device!r}", device, computed[0])

    def _read_export(self, archive: Archive) -> None:
        for name in archive.records:
            if "/aotinductor/" in name and name.endswith((".cubin", ".fatbin")):
                self._use("kernels compiled by AOTInductor", "cuda", name, "AOTInductor")
            if name.endswith(".json") and not name.startswith("extra"):
                self.add_export_record(name, archive.read(name))

    def add_export_record(self, name: str, record: bytes) -> None:
        from torchguard.facts import export_graph

        for match in export_graph.DEVICE.finditer(record):
            device = export_graph.device_name(match)
            if record.endswith(b'"as_device":', 0, match.start() - record.endswith(b" ", 0, match.start())):
                self._use(f"the device {device}", device, name)
            elif name.endswith("_config.json") or device not in self.storages:
                self.storages[device] += 1
        if export_graph.PINNED_ARGUMENT.search(record):
            self._use("pin_memory=True", "cuda", name)
        for match in export_graph.OPERATOR.finditer(record):
            operator = f"{match[1].decode()}::{match[2].decode()}"
            if operator not in self.operators and _GPU_ONLY.fullmatch(operator):
                self._use(
                    f"the GPU operation {operator}", "cuda", export_graph.source_line(record, match.start()), operator
                )
            self.operators.setdefault(operator, set())
        if writer := export_graph.WRITER.search(record):
            self.written_by = f"torch {writer[1].decode()}"

    @property
    def devices(self) -> list[str]:
        return sorted({*self.storages, *(use.device for use in self.uses)})


def seek_legacy_object(stream: IO[bytes]) -> None:
    """A legacy checkpoint is five pickles and then raw tensors. The fourth is what was saved."""
    stream.seek(0)
    for _ in range(3):
        for _ in pickles.opcodes(stream):
            pass


def _writer(kind: str, version: int | None, archive: Archive) -> str:
    if kind == OLD_TORCHSCRIPT:
        return "torch 1.0 to 1.2"
    if kind not in (TORCHSCRIPT, CHECKPOINT):
        return ""
    if ".data/serialization_id" in archive.records or "byteorder" in archive.records:
        return "torch 2.1 or later"
    if version is not None and version <= 2:
        return "torch 1.3 or 1.4" if version == 1 else "torch 1.4 or 1.5"
    return "torch 1.6 to 2.0"
