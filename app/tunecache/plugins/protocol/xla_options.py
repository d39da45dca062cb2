"""The names of XLA's options for its autotune cache, and the programs that must get them through XLA_FLAGS.

The first name of each works in every release. The second is from JAX 0.12.1, where it wins over the first,
and is an error in earlier releases.
"""

DIRECTORY = ("xla_gpu_per_fusion_autotune_cache_dir", "xla_autotune_cache_dir")
LOAD = ("xla_gpu_load_autotune_results_from", "xla_load_autotune_cache_from")
DUMP = ("xla_gpu_dump_autotune_results_to", "xla_dump_autotune_cache_to")
MODE = ("xla_gpu_experimental_autotune_cache_mode", "xla_autotune_cache_mode")
FAIL_ON_MISS = ("xla_gpu_require_complete_aot_autotune_results", "xla_fail_on_autotune_cache_miss")
# Where a miss is an error, this is turned off. Otherwise the rank that is to tune the kernel fails alone, and
# the others wait a day for its result.
SHARDING = ("xla_gpu_shard_autotuning",)

READ = "AUTOTUNE_CACHE_MODE_READ"
UPDATE = "AUTOTUNE_CACHE_MODE_UPDATE"

JAX_CACHE_VARIABLE = "JAX_ENABLE_COMPILATION_CACHE"
# The plugin undoes this value, so it is not one of those with which a script usually turns the cache off.
JAX_CACHE_OFF = "OFF"

OLDEST_JAX = (0, 10, 2)  # The plugin was not tried on earlier releases.
OTHER_XLA_PACKAGES = ("tensorflow", "torch_xla")  # These use XLA too, but have no plugin.
