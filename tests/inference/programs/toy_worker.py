"""A worker that vLLM's own code initializes, as it does in a spawned process and in one of Ray's."""

import os


class Worker:
    def __init__(self, vllm_config):
        import quick_engine

        self.report = quick_engine.start()


def run(name, variables):
    from vllm.v1.worker import worker_base

    had_plugins = "TUNECACHE_PLUGINS" in os.environ
    # vLLM's executor for Ray passes the driver's variables on in this way.
    os.environ |= variables | dict(os.environ)

    import quick_engine

    config = quick_engine.configure()
    config.parallel_config.worker_cls = f"{__name__}.Worker"
    worker_base.worker_receiver_cache_from_config = lambda *_: None  # It needs a real model.
    wrapper = worker_base.WorkerWrapperBase(rpc_rank=0)
    wrapper.init_worker([{"vllm_config": config}])
    quick_engine.report(name, wrapper.worker.report | {"had_plugins": had_plugins})
