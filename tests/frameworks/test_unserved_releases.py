"""On a release that it cannot serve, a plugin says so once and changes nothing."""

import pytest

from tests.support import missing_names

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize("plugin", ["triton", "inductor", "helion", "flashinfer"])
def test_plugin_warns_once_and_changes_nothing_whichever_name_is_missing(gpu_machine, plugin):
    report = gpu_machine("only", "missing_names").run_standalone(plugin, fastest=512).report
    missing_names.assert_one_warning_and_no_change(plugin, report)
