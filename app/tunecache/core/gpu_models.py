"""Names a device's GPU model, and matches the names that people type, such as H100 or A100-80GB.

The functions take a device's readable name. That is its device string, which may have a model and a comma in
front of it.
"""

import re

_SPEC = "{}, Cores: {}, GPU clock: {} GHz, Memory bandwidth: {} GB/s, L2 cache: {} MB"
# XLA's device strings name no model. These are the strings of common GPUs, without the DNN version.
MODELS_BY_SPEC = {
    _SPEC.format(*spec): model
    for model, *spec in (
        ("Tesla P100-SXM2-16GB", "CUDA: 6.0", 56, 1.4805, 732, 4),
        ("Tesla V100-SXM2", "CUDA: 7.0", 80, 1.53, 898, 6),
        ("NVIDIA A100-SXM4-40GB", "CUDA: 8.0", 108, 1.41, 1555, 40),
        ("NVIDIA A100-SXM4-80GB", "CUDA: 8.0", 108, 1.41, 2039, 40),
        ("NVIDIA A100 80GB PCIe", "CUDA: 8.0", 108, 1.1105, 2039, 40),
        ("NVIDIA RTX A6000", "CUDA: 8.6", 84, 1.8, 768, 6),
        ("NVIDIA L4", "CUDA: 8.9", 58, 2.04, 300, 48),
        ("NVIDIA H100 PCIe", "CUDA: 9.0", 114, 1.755, 2039, 50),
        ("NVIDIA H100 80GB HBM3", "CUDA: 9.0", 132, 1.98, 3352, 50),
        ("NVIDIA H200", "CUDA: 9.0", 132, 1.98, 4800, 50),
        ("NVIDIA B200", "CUDA: 10.0", 148, 1.965, 7672, 126.5),
        ("NVIDIA GB200", "CUDA: 10.0", 152, 2.062, 7928, 129.25),
        ("NVIDIA B300", "CUDA: 10.3", 158, 1.965, 7936, 129.25),
        ("NVIDIA GB300", "CUDA: 10.3", 152, 2.07, 7928, 129.25),
        ("NVIDIA RTX PRO 6000 Blackwell", "CUDA: 12.0", 188, 2.6, 1792, 128),
        ("AMD Instinct MI250", "ROCM: gfx90a", 110, 1.7, 1638, 8),
        ("AMD Instinct MI350X", "ROCM: gfx950", 256, 2.2, 6810, 4),
    )
}

_MODEL = re.compile(r"(?:NVIDIA|Tesla|Quadro|GRID|AMD (?:Instinct|Radeon)|Intel\(R\) (?:Arc|Data))\b[^,]*")
_XLA_NAME = re.compile(
    r"(?:[^,:]+, )?(?P<device>(?P<spec>(?P<platform>\w+): (?P<architecture>[^,]+), Cores: (?P<cores>\d+), "
    r"GPU clock: [^,]+, Memory bandwidth: (?P<bandwidth>[^,]+), L2 cache: [^,]+)"
    r"(?:, DNN version: (?P<dnn>[^,]+))?)"
)
_WORD = re.compile(r"[a-z0-9.]+")


def is_model(text: str) -> bool:
    """Return whether a text is a model as a driver names it. A label may hold anything."""
    return _MODEL.fullmatch(text) is not None


def model_of(name: str) -> str | None:
    if model := _MODEL.match(name):
        return model[0]
    parts = _XLA_NAME.fullmatch(name)
    return MODELS_BY_SPEC.get(parts["spec"]) if parts else None


def with_model(name: str) -> str:
    """Put the model in front of a name, if it is known and is not there yet."""
    model = model_of(name)
    return f"{model}, {name}" if model and not name.startswith(model) else name


def xla_device(name: str) -> str | None:
    """Return XLA's device string in a name, or None if it has none."""
    parts = _XLA_NAME.fullmatch(name)
    return parts["device"] if parts else None


def short_name(name: str) -> str:
    """Shorten one of XLA's devices to what tells it from others. Any other name is returned as it is."""
    if not (parts := _XLA_NAME.fullmatch(name)):
        return name
    gpu = model_of(name) or "{platform} {architecture}, {cores} cores, {bandwidth}".format_map(parts)
    return f"{gpu}, DNN {parts['dnn']}" if parts["dnn"] else gpu


def words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def matches(typed: str, name: str) -> bool:
    """Return whether each word that was typed is a word of a GPU's short name.

    One of them must be a part of the model that has a digit, so that `NVIDIA` alone selects nothing.
    """
    typed_words = words(typed)
    of_model = typed_words & words(model_of(name) or "")
    return typed_words <= words(short_name(name)) and any(map(str.isdigit, "".join(of_model)))
