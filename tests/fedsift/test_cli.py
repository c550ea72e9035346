import json
import logging
import subprocess
import sys

import pytest
from rich.progress import Progress

import fedsift
from fedsift.cli import main
from fedsift.cli.terminal import showing_progress
from fedsift_base.events import Advanced, RoundFinished, emit
from fedsift_base.registry import APP_PACKAGES
from tests.support import STRATEGIES, metrics, model_bytes
from tests.sweeps.rigs import SCALED


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(command):
        monkeypatch.setattr(sys, "argv", ["fedsift", *command.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call


def test_build_inspect_run_and_resume(cli, tmp_path):
    (tmp_path / "run.toml").write_text('strategy = "chunked"\nrounds = 9\nlocal-epochs = 2\n')

    assert cli("build digits --clients 2 --samples 200 --noise local-sym=0.5,0.5 --out s")[0] == 0
    facts = json.loads(cli("inspect s --json")[1])
    assert [(client["size"], client["flipped"]) for client in facts["clients"]] == [(100, 50)] * 2
    assert json.loads(cli("inspect s/client-1 --json")[1])["clients"][0]["flipped"] is None
    assert "50.0%" in cli("inspect s")[1]
    code, out, _ = cli("run --scene s --out r --config run.toml --rounds 1")
    assert (code, "Round 1/1" in out, "Grid: local" in out, "chunked" in out) == (
        0,
        True,
        True,
        True,
    )
    assert cli("resume r --rounds 2")[0] == 0
    assert [line["samples"] for line in metrics(tmp_path / "r")] == [400, 400]


def test_flags_override_a_file_however_it_spells_them(cli, small_scene, tmp_path):
    (tmp_path / "run.toml").write_text("local_epochs = 2\nbatch-size = 0\n")

    cli(f"run --scene {small_scene} --out r --config run.toml --local-epochs 3 --batch-size 99")

    assert metrics(tmp_path / "r")[0]["samples"] == 900


def test_fedavg_says_that_it_is_not_flowers(cli, small_scene):
    assert "Flower's FedAvg" in cli(f"run --scene {small_scene} --out r --strategy fedavg")[1]


def test_a_users_model_is_found_in_the_current_folder(cli, small_scene, tmp_path):
    (tmp_path / "my_own.py").write_text("from tests.plugins import dropout_and_norm as Net")

    assert cli(f"run --scene {small_scene} --out r --model my_own:Net --rounds 1")[0] == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build mnst --out s", "Did you mean 'mnist'?"),
        ("build digits --noise global-sym=1.5 --out s", "between 0 and 1"),
        ("inspect [red]nothing", "[red]nothing is not a scene"),
        ("run --scene s", "--out"),
        ("run --out r", "--scene"),
        ("run --round 3", "rounds"),
        ("resume nothing", "not a run"),
    ],
)
def test_a_mistake_exits_with_2_and_names_the_cause(command, message, cli):
    code, _, error = cli(command)

    assert code == 2
    assert message in error
    assert "Traceback" not in error


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method tests.plugins:Raising", "ZeroDivisionError: the cause of the failure"),
        ("--method tests.plugins:Crashing --workers 2", "ended with code 9"),
        ("--lr 1e30 --batch-size 4", "lower --lr"),
    ],
)
def test_a_failed_run_exits_with_1_and_has_no_score(flags, cause, cli, small_scene, tmp_path):
    code, _, error = cli(f"run --scene {small_scene} --out r {flags}")

    assert code == 1
    assert cause in error
    assert not (tmp_path / "r" / "summary.json").exists()


def test_the_demo_compares_the_strategies(cli, tmp_path):
    theirs, folder = tmp_path / "runs" / "demo", tmp_path / "runs" / "demo-2"
    theirs.mkdir(parents=True)
    (theirs / "report.html").write_text("mine")

    code, out, _ = cli("demo")

    assert code == 0
    for strategy in STRATEGIES:
        accuracy = metrics(folder / f"{strategy}-ce")[-1]["accuracy"]
        assert accuracy > 0.4
        assert [strategy, "ce", f"{accuracy:.1%}"] in [row.split()[:3] for row in out.splitlines()]
    assert out.endswith(f"The report is in {folder / 'report.html'}\n")
    assert "7 finished runs" in (folder / "report.html").read_text(encoding="utf-8")
    assert "pass --force" in cli("demo --out runs/demo-2")[2]
    (folder / "report-files" / "mine.txt").touch()
    assert cli("demo --out runs/demo-2 --force")[0] == cli("demo --out runs/demo --force")[0] == 2
    assert (theirs / "report.html").read_text() == "mine"


def test_inspect_plots_a_scene_or_a_shard(cli, small_scene, tmp_path):
    assert json.loads(cli(f"inspect {small_scene} --plot a.png --json")[1])["dataset"] == "digits"
    scene = (tmp_path / "a.png").read_bytes()
    assert scene.startswith(b"\x89PNG")
    assert "--force" in cli(f"inspect {small_scene}/client-0 --plot a.png")[2]
    assert ".png or .pdf" in cli(f"inspect {small_scene} --plot a.csv")[2]
    assert cli(f"inspect {small_scene}/client-0 --plot a.png --force")[0] == 0
    assert (tmp_path / "a.png").read_bytes() != scene


def test_help_imports_nothing_heavy():
    code = "import sys, fedsift.cli; print({'torch', 'flwr', 'sklearn'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("build", "fashion-mnist"),
        ("import", "a shard to correct"),
        ("resume", "A run folder"),
        ("report", "folders with runs"),
        ("provision add", "The client's name"),
    ],
)
def test_help_explains_the_argument(cli, command, words):
    code, shown, _ = cli(f"{command} --help")

    assert code == 0
    assert words in " ".join(shown.replace("│", " ").split())


def test_every_public_name_exists():
    assert all(getattr(fedsift, name) is not None for name in fedsift.__all__)


def test_a_tuple_option_from_flags_a_file_and_python(cli, small_scene, tmp_path):
    (tmp_path / "my_scaled.py").write_text(SCALED)
    (tmp_path / "run.toml").write_text("method-options = { scales = [0.5, 4] }")
    start = f"run --scene {small_scene} --method my_scaled:Scaled --rounds 1 --workers 1"
    same = {"scene": small_scene, "method": "my_scaled:Scaled", "rounds": 1, "workers": 1}

    cli(f"{start} --out flags --method-options scales=0.5,4")
    cli(f"{start} --out file --config run.toml")
    cli(f"{start} --out default")
    fedsift.run(out="python", method_options={"scales": (0.5, 4)}, **same)

    assert len({model_bytes(tmp_path / name) for name in ("flags", "file", "python")}) == 1
    assert model_bytes(tmp_path / "default") != model_bytes(tmp_path / "flags")
    assert cli("resume python --rounds 2")[0] == 0


def test_a_users_modules_with_our_names_do_not_disturb_the_command(small_scene, tmp_path):
    for name in APP_PACKAGES[:-1]:
        (tmp_path / f"{name}.py").write_text("raise SystemExit('not ours')")
    flags = ["--scene", small_scene, "--out=run", "--rounds=1", "--workers=2"]

    subprocess.run([sys.executable, "-m", "fedsift", "run", *flags], cwd=tmp_path, check=True)

    assert metrics(tmp_path / "run")[0]["samples"] == 300


@pytest.mark.parametrize("file", ["strategies.py", "noisy_data/__init__.py"])
def test_a_module_that_hides_ours_from_a_script_is_named(file, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    (script := tmp_path / "train.py").write_text("import fedsift\nfedsift.run()")

    error = subprocess.run([sys.executable, script], capture_output=True, text=True).stderr

    assert f"InputError: {tmp_path / file} hides" in error


def test_a_module_that_would_hide_ours_from_ray_is_named(cli, small_scene, tmp_path):
    (tmp_path / "strategies.py").touch()

    code, _, error = cli(f"run --scene {small_scene} --out r --on simulation")

    assert code == 2
    assert f"{tmp_path / 'strategies.py'} hides" in error


@pytest.mark.parametrize("name", ["strategies", "json"])
def test_a_plug_in_whose_name_is_taken_is_named(name, cli, small_scene, tmp_path):
    (tmp_path / f"{name}.py").write_text("class Mine: ...")

    code, _, error = cli(f"run --scene {small_scene} --out r --strategy {name}:Mine")

    assert code == 2
    assert f"{tmp_path / name}.py has the same name" in error


def test_a_terminals_bar_follows_events_and_not_lines_that_look_like_them(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    updates = []
    monkeypatch.setattr(Progress, "update", lambda *_, **new: updates.append(new["completed"]))

    with showing_progress():
        emit(RoundFinished(round=2, rounds=9, accuracy=0.5, clients=1, seconds=1))
        logging.getLogger("fedsift").info("Round 5/9: a user's own line")
        emit(Advanced(text="Reading", done=7, total=8))

    assert updates == [2, 7]
    assert "a user's own line" in capsys.readouterr().out
