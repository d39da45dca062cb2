"""Gives devices readable names, and finds the devices that a typed GPU model stands for."""

import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core import gpu_models
from tunecache.core.entries import GPU_LABEL, EntryFilter
from tunecache.kinds import registry
from tunecache.kinds.xla.module_keys import fingerprint_of_device
from tunecache.kinds.xla.paths import DEVICE_FINGERPRINT
from tunecache.service.statistics import rollups
from tunecache.store.database import Database
from tunecache.store.queries import artifacts, devices, namespaces

_SPECS_BY_FINGERPRINT = registry.device_aliases(gpu_models.MODELS_BY_SPEC)


class DeviceService:
    """Resolves the devices in a filter."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def resolve(
        self,
        namespace_name: str,
        entry_filter: EntryFilter,
        *,
        never_narrows: bool = False,
        with_artifacts: bool = False,
    ) -> EntryFilter:
        """Add the devices that each GPU model in a filter stands for.

        A text that is itself a device selects only that one. With `never_narrows` it is still taken as a
        model too, since a client that follows the changes would otherwise stop hearing of removals.
        `with_artifacts` also looks among the devices of artifacts, which takes a scan.
        """
        typed = [text for text in entry_filter.devices if not _is_exact(text)]
        if not typed:
            return entry_filter
        async with self._database.connect() as connection:
            known = {*await devices.with_entries(connection, namespace_name)}
            known |= await rollups.recent_devices(connection, namespace_name, int(time.time()))
            candidates = known | _SPECS_BY_FINGERPRINT.keys()
            if with_artifacts and (namespace := await namespaces.find(connection, namespace_name)):
                candidates |= await artifacts.devices(connection, namespace)
            names = await device_names(connection, namespace_name, candidates)
        found = set()
        for text in typed:
            if device := gpu_models.xla_device(text):
                found |= {device, fingerprint_of_device(device)}
            elif never_narrows or text not in known:
                found |= {other for other in candidates if gpu_models.matches(text, names.get(other, other))}
        return replace(entry_filter, devices=(*entry_filter.devices, *sorted(found)))


def _is_exact(text: str) -> bool:
    return gpu_models.xla_device(text) == text or DEVICE_FINGERPRINT.fullmatch(text) is not None


async def device_names(
    connection: AsyncConnection, namespace_name: str, wanted: Collection[str | None]
) -> dict[str, str]:
    """Return readable names for those of XLA's devices that have one.

    A fingerprint's name is its device string. A model that a job has reported goes in front of that, unless
    the string itself leads to the same model.
    """
    of_xla = [device for device in wanted if device and _is_exact(device)]
    if not of_xla:
        return {}
    aliases = registry.device_aliases(await devices.with_entries(connection, namespace_name))
    reported = await devices.models(connection, namespace_name)
    names = {}
    for device in of_xla:
        name = aliases.get(device) or _SPECS_BY_FINGERPRINT.get(device, device)
        model = reported.get(fingerprint_of_device(device))
        if model and model != gpu_models.model_of(name):
            name = model if DEVICE_FINGERPRINT.fullmatch(name) else f"{model}, {name}"
        if name != device:
            names[device] = name
    return names


async def record_models(connection: AsyncConnection, deltas: Iterable[rollups.CounterKey]) -> None:
    """Learn models from the labels of writes. A lookup's are not trusted, since a read token sets those."""
    models = {
        (source.namespace, fingerprint_of_device(group.device)): model
        for source, group, counter in deltas
        if counter == "writes"
        and _is_exact(group.device)
        and gpu_models.is_model(model := dict(source.labels).get(GPU_LABEL, ""))
    }
    await devices.add_models(connection, models)
