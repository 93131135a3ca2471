import json
import re

import gin
import pytest

from compiler_opt.base import errors
from compiler_opt.model import column_head
from compiler_opt.policy import settings as policy_settings
from compiler_opt.pretraining import run
from compiler_opt.runs import config, folders
from compiler_opt.training import settings
from tests import helpers


@pytest.mark.parametrize("name", ["tiny.gin", "gin_configs/tiny.gin"])
def test_bundled_files_are_found_from_anywhere(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reference.gin").write_text("loss_weights.mlm = 77")
    run.parse_config([name], ["train.epochs = 5"])
    assert gin.query_parameter("Encoder.width") == 16
    assert gin.query_parameter("loss_weights.mlm") == 10  # From its own include.
    assert gin.query_parameter("train.epochs") == 5


def test_includes_apply_in_order_and_are_found_beside_the_file(tmp_path):
    (tmp_path / "base.gin").write_text("train.epochs = 2\ntrain.seed = 2")
    (tmp_path / "mine.gin").write_text(
        "train.epochs = 1\ninclude 'base.gin'  # shared\ntrain.seed = 3\n"
    )
    run.parse_config([str(tmp_path / "mine.gin")])
    assert [gin.query_parameter(f"train.{n}") for n in ("epochs", "seed")] == [2, 3]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    path = tmp_path / "mine.gin"
    path.write_bytes("include 'tiny.gin'\r\n# é\r\ntrain.seed = 3\r\n".encode(encoding))
    run.parse_config([str(path)])
    assert gin.query_parameter("train.seed") == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "include 'tiny.gin'\n\ntrain.epocs = 1",
            r"line 3: .*Did you mean train\.epochs",
        ),
        ("Encoder.widht = 1", r"Did you mean Encoder\.width"),
        ("trian.epochs = 1", "mine.gin, line 1: .*'trian'"),
        ("train.epochs = [1", "mine.gin"),
        ("train.epochs: 1", "mine.gin"),
        ("train.schedule = @nothing", "mine.gin.*nothing"),
        ("train.epochs = %UNSET", "UNSET"),
        ("epochs = 1", "epochs is not a setting"),
        ("trian/train.epochs = 1", "trian/train"),
        ("include 'mine.gin'", "includes itself"),
        ("include 'other.gin'", "no gin file other.gin"),
    ],
)
def test_mistakes_get_one_line(tmp_path, text, message):
    (tmp_path / "mine.gin").write_text(text)
    with pytest.raises(errors.UserError, match=message) as raised:
        run.parse_config([str(tmp_path / "mine.gin")])
    assert "\n" not in raised.value.message


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(config.bundled_folder().glob("*.gin")))
def test_every_setting_of_a_bundled_file_is_documented(path):
    helpers.prepare(helpers.COMPACT, f"include '{path}'")
    policy_settings.load()
    manual = (helpers.ROOT / "docs" / "configuration.md").read_text()
    names = re.findall(r"^(?:\w+/)?(\w+\.\w+) =", gin.operative_config_str(), re.M)
    assert len(names) > 40
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_resume_reads_its_saved_config_and_names_what_cannot_apply(tmp_path, caplog):
    folder = folders.RunFolder(tmp_path)
    folder.config.write_text(
        "RATE = 0.5\ntrain.learning_rate = %RATE\ntrain.max_steps = \\\n    7\n"
        "Encoder.width = 5\nSGD.momentum = 0.5\naction/ColumnHead.rounds = 1\n"
    )

    folder.description.write_text(json.dumps({"format_version": 4}))

    def resume(*bindings):
        run.parse_config(["tiny.gin"], bindings, config.to_resume(folder), resumes=True)
        return gin.query_parameter("Encoder.width"), settings.TrainSettings().max_steps

    assert resume() == (5, 7)
    assert resume("train.max_steps = None") == (5, None)
    # No other setting lifts a limit.
    assert resume("train.learning_rate = 1", "ColumnHead.rounds = 2") == (5, 7)
    with caplog.at_level("INFO"), gin.config_scope("action"):
        column_head.configured(2, False, 1, "action")
        config.announce_unused()
    assert caplog.messages[-1] == "Not in use with these settings: ColumnHead.rounds."


@pytest.mark.parametrize(
    ("name", "inherited", "expected"),
    [
        ("default.gin", "", ("Muon", 1e-2)),
        ("default.gin", "Encoder.width = 8", ("AdamW", 5e-3)),
        ("mine.gin", "Encoder.width = 8", ("AdamW", 5e-3)),
        ("labels.gin", "Encoder.width = 8", ("AdamW", 1.5e-3)),
        ("corpus.gin", "", ("AdamW", 7e-3)),
    ],
)
def test_a_warm_start_takes_the_gentler_optimizer(
    name, inherited, expected, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.gin").write_text("include 'gin_configs/default.gin'")
    run.parse_config([name], [], inherited)
    chosen = settings.TrainSettings()
    assert (type(chosen.new_optimizer()).__name__, chosen.learning_rate) == expected
