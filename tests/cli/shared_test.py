import gc
import os

from compiler_opt.cli import shared
from tests import helpers

COUNT_FAULTS = """
import resource
from compiler_opt.cli import shared
shared.keep_freed_memory()
bytearray(50_000_000)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
bytearray(50_000_000)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def test_a_freed_block_is_used_again_without_page_faults():
    plain = {k: v for k, v in os.environ.items() if not k.startswith("MALLOC_")}
    ours, users = (
        int(helpers.python("-c", COUNT_FAULTS, env=plain | more).stdout)
        for more in ({}, {"MALLOC_ARENA_MAX": "2"})
    )
    assert ours < 10 < users


def test_the_collector_runs_but_passes_over_tensorflows_objects():
    assert gc.isenabled() and gc.get_freeze_count() > 100_000
    frozen = gc.get_freeze_count()
    shared.start_tensorflow()
    assert gc.get_freeze_count() <= frozen
