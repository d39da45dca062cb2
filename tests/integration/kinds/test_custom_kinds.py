"""A kind that the server has never heard of gets everything that a built-in one does."""

import json

import tunecache
from tests.support.plugin_steps import counts

KEY = tunecache.Key(kind="x-my_tuner", device="my CPU", hlo="any text,\n  <b>as it is</b> ", version="1")


def test_custom_kind_is_tuned_once_counted_exported_and_invalidated(ns, tmp_path):
    tuned = []

    def tune():
        tuned.append(json.dumps({"config": len(tuned)}))
        return tuned[-1]

    with tunecache.Client(ns.server.url, namespace=ns.name, token=ns.server.token) as cache:
        assert [cache.get_or_tune(KEY, tune) for _ in range(2)] == tuned * 2
        assert counts(ns) == {"x-my_tuner": (1, 1)}
        # A time series for each custom kind would let any reader add more without limit.
        assert ns.server.metric("hits_total", namespace=ns.name, kind="custom") == 1

        cache.put(KEY, '{"config": "other"}')
        assert "x-my_tuner" in ns.cli("conflicts").stdout

        copy, export = ns.server.namespace(), tmp_path / "all.jsonl"
        ns.cli("pull", export)
        copy.cli("push", export)
        (copied,) = copy.get("entries", kind="x-my_tuner")["entries"]
        assert (copied["hlo"], copied["result"]) == (KEY.hlo, tuned[0])

        ns.cli("invalidate", "--kind", "x-my_tuner", "--yes")
        assert cache.get_or_tune(KEY, tune) == '{"config": 1}'
