"""The table of frameworks that have a plugin, and the parser of TUNECACHE_PLUGINS.

Every Python that `tunecache run` starts imports this module, so it imports nothing, not even dataclasses.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

PLUGINS_VARIABLE = "TUNECACHE_PLUGINS"


class Framework:
    """A framework whose tuning results a plugin can share."""

    def __init__(self, *, plugin: str, package: str, modules: "Mapping[str, str]") -> None:
        self.plugin = plugin  # The plugin's name in TUNECACHE_PLUGINS.
        self.package = package  # The framework is installed if this top-level package is.
        # When one of the framework's modules is imported, `install` is called in this package's module.
        self.modules = modules


FRAMEWORKS = (
    Framework(plugin="jax", package="jax", modules={"jax": "jax.hooks"}),
    Framework(plugin="triton", package="triton", modules={"triton": "triton.plugin"}),
    Framework(
        plugin="inductor",
        package="torch",
        modules={
            "torch._inductor.runtime.triton_heuristics": "inductor.kernels",
            "torch._inductor.compile_fx": "inductor.compiler",
        },
    ),
    Framework(plugin="helion", package="helion", modules={"helion": "helion.cache"}),
    Framework(
        plugin="flashinfer",
        package="flashinfer",
        modules={"flashinfer.autotuner": "flashinfer.autotuner", "flashinfer.jit": "flashinfer.jit"},
    ),
    Framework(
        plugin="vllm",
        package="vllm",
        modules={
            "vllm.compilation.backends": "vllm.plugin",
            "vllm.model_executor.warmup.kernel_warmup": "vllm.tactics",
        },
    ),
)
PLUGINS = tuple(framework.plugin for framework in FRAMEWORKS)


class PluginSelection:
    """The plugins that TUNECACHE_PLUGINS turns on. Under `run` and `enable`, the default is all of them."""

    def __init__(self, environment: "Mapping[str, str]") -> None:
        self.setting = environment.get(PLUGINS_VARIABLE) or "all"
        words = set(self.setting.lower().replace(",", " ").split())
        self.plugins = [plugin for plugin in PLUGINS if plugin in words or "all" in words]
        self.unknown_words = sorted(words - {*PLUGINS, "all", "none"})
