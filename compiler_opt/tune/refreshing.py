"""Carries a run of `tune` over an edit to the program."""

import logging
from collections.abc import Collection, Mapping, Sequence

from compiler_opt.base import files
from compiler_opt.formats import tuning_files
from compiler_opt.runs import folders
from compiler_opt.tune import search

_log = logging.getLogger(__name__)

Keys = Collection[tuning_files.Key]


def earlier_plans(
    run: folders.TuningFolder,
) -> Mapping[tuning_files.Key, tuning_files.Plan]:
    """Returns those of the folder's result, which stays whole until it is replaced."""
    if not run.plans.exists():
        return {}
    found = tuning_files.read(run.root)
    if found.profile.name != run.profile.name:  # It would soon be overwritten.
        with files.writing(run.profile):
            found.profile.replace(run.profile)
    return found.plans


def begin(
    done: tuning_files.SearchState,
    climbers: Sequence[search.Climber],
    earlier: Keys,
    built: Keys,
) -> None:
    """If hot functions have changed, a new search begins, of those alone."""
    hot = {climber.key for climber in climbers}
    # Release 0.3 did not store them, and nor is there a search.json in a new checkout.
    known = set(done.hot or earlier)
    if hot - known if done.hot else known - set(built):
        _log.info("The program or its profile has changed since the last search.")
        done.trials, done.seconds, done.history = 0, 0.0, []
        done.settled = sorted(hot & known)
    elif done.trials:
        _log.info("Resuming after %d trials.", done.trials)
    done.hot = sorted(hot)
    for climber in climbers:
        climber.is_settled = climber.key in done.settled


def tally(earlier: Keys, plans: Keys, done: tuning_files.SearchState) -> dict[str, int]:
    """Counts what became of the earlier plans."""
    searched = {name for name, _ in set(done.hot) - set(earlier)}
    kept = set(earlier) & set(plans)
    again = {key for key in set(earlier) - set(done.hot) - kept if key[0] in searched}
    dropped = len(earlier) - len(kept) - len(again)
    return {"kept": len(kept), "searched_again": len(again), "dropped": dropped}
