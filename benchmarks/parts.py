"""The parts of a run that is ready for its first step, to time or to test alone."""

from typing import NamedTuple

from compiler_opt.data import pipeline as pipeline_lib
from compiler_opt.data import split as split_lib
from compiler_opt.model import pretraining
from compiler_opt.pretraining import preparation, starting
from compiler_opt.pretraining import run as run_lib
from compiler_opt.training import devices as devices_lib
from compiler_opt.training import step as step_lib


class Parts(NamedTuple):
    run: run_lib.Run
    split: split_lib.Split
    pipeline: pipeline_lib.Pipeline
    step: step_lib.Step
    local_model: pretraining.PretrainingModel


def of(request: starting.Request, devices: devices_lib.Devices) -> Parts:
    """Takes the steps of `pretrain` that come before validation."""
    start = starting.open_or_start(request, devices.team)
    settings = preparation.read_settings(request.labels)
    corpus = preparation.read_traces(request, settings, start)
    idle = preparation.find_idle_heads(settings.objective, corpus)
    run = preparation.fit_run(request, settings, corpus, idle, start)
    dataset = preparation.make_dataset(run, settings, corpus, start, devices.place)
    step = preparation.make_step(run, settings.train, dataset, devices)
    model = preparation.local_model(run, step, settings.train, devices)
    return Parts(run, corpus.split, dataset.pipeline, step, model)
