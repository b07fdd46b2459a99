"""Everything that installed plugins offer, by kind and name."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import pluggy

from slidelane.dicom_io.core.errors import ModelError
from slidelane.dicom_io.core.validation import checked
from slidelane.plugins import builtin, hookspecs
from slidelane.plugins.hookspecs import ResultWriter
from slidelane.plugins.kinds import Stage
from slidelane.plugins.manifest import Choice

Kind = TypeVar("Kind", bound=Stage)


class Registry:
    def __init__(self, *extra_plugins: object) -> None:
        manager = pluggy.PluginManager("slidelane")
        manager.add_hookspecs(hookspecs)
        for plugin in (builtin, *extra_plugins):
            manager.register(plugin)
        manager.load_setuptools_entrypoints("slidelane")
        hook = manager.hook
        self._offers: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for stages in hook.slidelane_stages() + hook.slidelane_architectures():
            for stage in stages:
                self._offers[stage.kind][stage.name].append(stage)
        for kind, offers in (
            ("model", hook.slidelane_models()),
            ("writer", hook.slidelane_writers()),
        ):
            for offered in offers:
                for name, offer in offered.items():
                    self._offers[kind][name].append(offer)

    def stage(self, kind: Callable[..., Kind], choice: Choice) -> Kind:
        """The chosen implementation of a kind of stage, with its parameters checked."""
        label = cast(type[Stage], kind).kind
        implementation: type[Kind] = self._find(label, choice.name)
        return checked(implementation, choice.parameters, f"{label} {choice.name!r}")

    def has_model(self, name: str) -> bool:
        return name in self._offers["model"]

    def model_folder(self, name: str) -> Path:
        return Path(self._find("model", name))

    def writer(self, name: str) -> ResultWriter:
        return cast(ResultWriter, self._find("writer", name))

    def _find(self, kind: str, name: str) -> Any:
        offers = self._offers[kind].get(name, [])
        if not offers:
            known = ", ".join(sorted(self._offers[kind]))
            raise ModelError(f"unknown {kind} {name!r}; those installed are: {known}")
        if len(offers) > 1:
            raise ModelError(f"{len(offers)} plugins offer the {kind} {name!r}; remove all but one")
        return offers[0]


@cache
def installed() -> Registry:
    return Registry()
