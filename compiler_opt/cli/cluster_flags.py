"""The flags that send a command's work to a Dask cluster."""

import importlib.util

from compiler_opt.base import errors, workers
from compiler_opt.cli import options


def define(flags: options.Options, what: str, also_awaited: str = "") -> None:
    flags.text(
        "scheduler",
        f"The address of a Dask scheduler, such as tcp://HOST:8786. Its workers "
        f"then {what}.",
    )
    flags.check(
        "scheduler", lambda text: text is None or bool(text.strip()), "give an address"
    )
    flags.integer(
        "join_timeout",
        f"The seconds to wait for a worker of --scheduler{also_awaited}.",
        default=60,
        high=10**6,
    )


def pool(values: options.Values) -> workers.Pool:
    if not values.scheduler:
        return (
            workers.Local(values.num_workers)
            if "num_workers" in values
            else workers.EVERY_CORE
        )
    if not importlib.util.find_spec("distributed"):
        raise errors.UserError(
            "--scheduler needs Dask, which is not installed. Run: pip install "
            "'compiler-opt[cluster]'"
        )
    from compiler_opt.cluster import client

    cluster = client.Cluster(values.scheduler, values.join_timeout)
    cluster.check_answers()
    return cluster
