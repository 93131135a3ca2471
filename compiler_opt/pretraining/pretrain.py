"""The main job: from traces to a trained encoder, and its exports."""

from compiler_opt.export import exporter, numbering
from compiler_opt.pretraining import preparation, starting, task
from compiler_opt.runs import folders
from compiler_opt.training import devices as devices_lib


def pretrain(
    request: starting.Request, devices: devices_lib.Devices, log: folders.RunLog
) -> None:
    """Starts or resumes a run, and trains it to its first limit.

    Only the last step writes, so bad input leaves no half-made run behind.
    """
    # Resuming, the warm start and the gin config are settled here, once.
    start = starting.open_or_start(request, devices.team)
    settings = preparation.read_settings(request.labels)

    # Check the traces, hold some out, and learn the vocabulary from the rest.
    corpus = preparation.read_traces(request, settings, start)
    idle = preparation.find_idle_heads(settings.objective, corpus)
    run = preparation.fit_run(request, settings, corpus, idle, start)

    # Parse, roll in the next decision's targets, mask, and pack into batches.
    dataset = preparation.make_dataset(run, settings, corpus, start, devices.place)

    # The encoder under its heads, and the compiled step that trains them.
    step = preparation.make_step(run, settings.train, dataset, devices)
    model = preparation.local_model(run, step, settings.train, devices)

    # After each epoch: validate, and export to TFLite.
    evaluator = preparation.make_evaluator(run, model, settings, corpus, dataset)
    writer = exporter.Exporter(
        model.encoder,
        numbering.with_all_opcodes(run.vocabulary, model.encoder),
        run.normalizer,
        run.sample,
        model.objective.labelled,
        run.trained_on,
    )
    job = task.PretrainingTask(
        run, settings, corpus, dataset, step, model, evaluator, writer
    )
    job.train(start, devices, log, request.started)
