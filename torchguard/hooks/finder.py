"""The import hook that waits for torch and its neighbours: all that `import torchguard` installs."""

from __future__ import annotations

import sys
from _thread import get_ident

from torchguard import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Each watched module, and the module here that handles it with any of `before`, `failed` and `after`.
WATCHED = {
    "torch": "torch_import",
    "ctranslate2": "neighbours",
    "onnxruntime": "neighbours",
    "torchvision": "neighbours",
    "torchaudio": "neighbours",
    "triton.backends.nvidia.driver": "compilers",
    "torch._inductor.compile_fx": "compilers",
    "torch._export.serde.serialize": "export_load",
    "torch.export.pt2_archive._package": "export_load",
}


class Finder:
    def __init__(self) -> None:
        self._asking: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Other import hooks also ask the whole meta path, which would come back here.
        if name not in WATCHED or (request := (get_ident(), name)) in self._asking:
            return None
        self._asking.add(request)
        try:
            specs = (each.find_spec(name, path, target) for each in sys.meta_path if hasattr(each, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._asking.discard(request)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _WatchedLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _WatchedLoader:
    """Acts in `exec_module`, so that merely finding the module does nothing."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        from torchguard.hooks import frames

        state = _handle("before", module)
        while True:
            try:
                self._loader.exec_module(module)
                break
            except Exception as error:
                state = _handle("failed", module, state, error)
                if state is None:
                    frames.hide_guard(error)
                    raise
        _handle("after", module, state)


def _handle(moment: str, module: ModuleType, *arguments: object) -> Any:
    from importlib import import_module

    from torchguard.hooks.fence import fence

    if settings.mode != "off":
        with fence:
            handler = import_module(f"torchguard.hooks.{WATCHED[module.__name__]}")
            return getattr(handler, moment)(module, *arguments) if hasattr(handler, moment) else None
    return None


_finder = Finder()


def follow_settings() -> None:
    """Install or remove the guard, as the mode now asks."""
    newly_on = settings.mode != "off" and _finder not in sys.meta_path
    if newly_on:
        sys.meta_path.insert(0, _finder)
    elif settings.mode == "off" and _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
        from torchguard.hooks import ledger

        ledger.undo_all()
    for name in WATCHED:
        if (module := sys.modules.get(name)) is not None:
            if newly_on:
                _handle("after", module, _handle("before", module))
            elif name == "torch":
                _handle("reconfigured", module)
