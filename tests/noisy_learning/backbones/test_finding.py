import json
import shutil
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
import transformers
from huggingface_hub import constants, hf_hub_download
from pydantic import ValidationError
from safetensors.torch import load_file, save_file

from fedsift.simulation.superlink import private_environment
from fedsift_base.errors import InputError
from noisy_learning.backbones import finding
from noisy_learning.backbones.embedding import embed
from noisy_learning.backbones.finding import locate, locate_held, resolve
from noisy_learning.backbones.spec import BackboneSpec
from tests import tiny_backbones as tiny
from tests.noisy_learning.backbones.local_hub import COMMIT, LocalHub


def point_client_at(url, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """The only hub that these tests can reach, with an empty cache."""
    server = LocalHub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    point_client_at(server.url, monkeypatch)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("NO_PROXY", "*")
    yield server
    server.stop()


@pytest.fixture
def bert(text_backbone, tmp_path, hub):
    """A folder that a test may change, which the hub serves as lab/bert."""
    hub.models["lab/bert"] = shutil.copytree(text_backbone.folder, tmp_path / "bert")
    return tmp_path / "bert"


def change(path, **fields):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | fields))


def refusal(call, *arguments, **keywords):
    with pytest.raises(InputError) as caught:
        call(*arguments, **keywords)
    return str(caught.value)


def test_a_hub_name_and_a_copy_have_one_digest(bert):
    change(bert / "1_Pooling/config.json", pooling_mode_cls_token=True)
    change(bert / "sentence_bert_config.json", max_seq_length=9)
    (bert / "README.md").write_text("Not downloaded.")

    named, copied = resolve("lab/bert", "text").spec, resolve(str(bert), "text").spec

    assert (named.name, named.revision, named.width) == ("lab/bert", COMMIT, tiny.WIDTH)
    assert (copied.name, copied.revision) == (str(bert), None)
    assert (named.preprocessing.pooling, named.preprocessing.max_tokens) == ("cls", 9)
    assert named.digest == copied.digest
    assert BackboneSpec.model_validate_json(named.model_dump_json()) == named


def test_the_digest_follows_weights_tokenizer_and_preprocessing(bert):
    digests = {resolve(str(bert), "text").spec.digest}
    for alter in (
        lambda: tiny.write_text_model(bert, seed=1),
        lambda: change(bert / "tokenizer_config.json", do_lower_case=False),
        lambda: change(bert / "1_Pooling/config.json", pooling_mode="max"),
    ):
        alter()
        digests.add(resolve(str(bert), "text").spec.digest)

    assert len(digests) == 4


def test_a_download_takes_no_pickle_or_code_and_sends_no_telemetry(bert, hub):
    for file in ("pytorch_model.bin", "modeling.py"):
        (bert / file).touch()

    folder = resolve("lab/bert", "text").folder

    assert {file.suffix for file in folder.iterdir()} == {".json", ".safetensors"}
    assert all("lab/bert" in path for path in hub.requests)
    assert not any("torch/" in agent for agent in hub.agents)


def test_a_cached_model_needs_no_request(bert, hub):
    first = resolve("lab/bert", "text")
    hub.requests.clear()

    assert resolve("lab/bert", "text") == resolve(f"lab/bert@{COMMIT}", "text") == first
    assert locate(first.spec) == first
    assert hub.requests == []


@pytest.mark.parametrize("online", [True, False])
def test_a_model_that_another_program_cached(bert, hub, monkeypatch, online):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    for file in bert.iterdir():
        hf_hub_download("lab/bert", file.name)
    change(bert / "sentence_bert_config.json", max_seq_length=9)
    if not online:
        hub.stop()

    assert resolve("lab/bert", "text").spec.preprocessing.max_tokens == (9 if online else 32)


def test_an_interrupted_download_goes_on(bert):
    first = resolve("lab/bert", "text")
    (first.folder / "model.safetensors").unlink()

    assert resolve("lab/bert", "text") == first


def test_auto_is_pinned_and_its_size_suits_the_images(hub, tmp_path, monkeypatch):
    hub.models["lab/dino"] = tiny.write_transformers_image_model(tmp_path / "dino", "dinov2")
    monkeypatch.setitem(finding.AUTO, "image", f"lab/dino@{COMMIT}")
    cases = [{"data_side": 32}, {"data_side": 640}, {}, {"data_side": 32, "image_size": 64}]

    found = [resolve("auto", "image", **case) for case in cases]

    assert [each.spec.preprocessing.size for each in found] == [112, 224, 224, 64]
    assert all(COMMIT in path for path in hub.requests)
    assert locate_held(found[0].spec, ["auto"]) == found[0]


def test_no_network(hub):
    hub.stop()

    assert "`hf download lab/bert --local-dir backbone`" in refusal(resolve, "lab/bert", "text")


def test_a_network_that_stays_silent(monkeypatch):
    monkeypatch.setattr("noisy_learning.backbones.hub.ANSWER_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_client_at(f"http://127.0.0.1:{silent.getsockname()[1]}", monkeypatch)

        assert "could not be downloaded" in refusal(resolve, "lab/bert", "text")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lab/bret", "Unknown backbone 'lab/bret'"),
        ("lab/bert@v9", "no revision 'v9'"),
        ("./models/gone", "neither a folder nor a name"),
        ("~nobody-here/model", "neither a folder nor a name"),
        ("", "neither a folder nor a name"),
    ],
)
def test_a_wrong_name(bert, name, cause):
    assert cause in refusal(resolve, name, "text")


def test_the_wrong_kind_is_refused_before_any_download(bert, hub, image_backbone):
    hub.models["lab/vit"] = image_backbone.folder

    assert "is a text model" in refusal(resolve, "lab/bert", "image")
    assert "has no tokenizer" in refusal(resolve, "lab/vit", "text")
    assert not any("/resolve/" in path for path in hub.requests)


def test_a_wrong_size(bert, image_backbone):
    assert "no image size" in refusal(resolve, str(bert), "text", image_size=64)
    assert "16 to 1024" in refusal(resolve, str(image_backbone.folder), "image", image_size=0)


def test_pickled_weights_are_refused(bert):
    (bert / "model.safetensors").rename(bert / "pytorch_model.bin")

    for name in ("lab/bert", str(bert)):
        assert "has no model.safetensors" in refusal(resolve, name, "text")


def test_a_models_own_code_never_runs(bert, tmp_path):
    (bert / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    change(bert / "config.json", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    assert resolve(str(bert), "text").spec.width == tiny.WIDTH

    change(bert / "config.json", model_type="own")
    assert "needs code of its own" in refusal(resolve, str(bert), "text")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["image", "text"])
def test_missing_weights_are_not_made_up(request, tmp_path, kind):
    folder = shutil.copytree(request.getfixturevalue(f"{kind}_backbone").folder, tmp_path / "cut")
    weights = load_file(folder / "model.safetensors")
    kept = {key: value.clone() for key, value in weights.items() if ".0." not in key}
    save_file(kept, folder / "model.safetensors")

    assert "Cannot use" in refusal(resolve, str(folder), kind)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_damaged_file(bert, file):
    (bert / file).write_bytes((bert / file).read_bytes()[:100])

    assert "again" in refusal(resolve, str(bert), "text")


def test_a_snapshot_copied_without_what_its_links_name(bert, tmp_path):
    copy = shutil.copytree(resolve("lab/bert", "text").folder, tmp_path / "copy", symlinks=True)

    assert "cp -rL" in refusal(resolve, str(copy), "text")


def test_weights_in_several_files(bert, text_backbone):
    (bert / "model.safetensors").unlink()
    model = transformers.AutoModel.from_pretrained(text_backbone.folder)
    model.save_pretrained(bert, max_shard_size="8KB")

    assert np.array_equal(embed(resolve("lab/bert", "text"), ["a"]), embed(text_backbone, ["a"]))
    next(bert.glob("model-00002-*")).unlink()
    assert "lacks model-00002" in refusal(resolve, str(bert), "text")


def test_a_runs_backbone_is_downloaded_again(bert, tmp_path):
    first = resolve("lab/bert", "text")
    shutil.rmtree(tmp_path / "hub")

    assert locate(first.spec) == first


def test_a_runs_folder_that_changed_or_went(bert):
    spec = resolve(str(bert), "text").spec

    tiny.write_text_model(bert, seed=1)
    assert "differ from the run's backbone" in refusal(locate, spec)
    shutil.rmtree(bert)
    assert "no longer in" in refusal(locate, spec)


def test_a_client_takes_the_one_that_matches(bert, hub, image_backbone, tmp_path):
    named = resolve("lab/bert", "text")
    others = [str(image_backbone.folder), str(tiny.write_text_model(tmp_path / "other", seed=1))]
    hub.requests.clear()

    assert locate_held(named.spec, [*others, "lab/gone", str(bert)]).folder == bert
    assert locate_held(resolve(str(bert), "text").spec, ["lab/bert"]).folder == named.folder
    assert f"files of {others[1]} differ" in refusal(locate_held, named.spec, others)
    assert hub.requests == []


def test_a_client_takes_nothing_on_the_coordinators_word(bert, hub, tmp_path):
    named, in_folder = resolve("lab/bert", "text").spec, resolve(str(bert), "text").spec
    hub.requests.clear()

    assert f"hf download lab/bert --revision {COMMIT}" in refusal(locate_held, named, [])
    assert "does not hold" in refusal(locate_held, in_folder, [])
    shutil.rmtree(tmp_path / "hub")
    assert "nor in the hub's cache" in refusal(locate_held, named, ["lab/bert"])
    assert hub.requests == []


def test_a_spec_cannot_ask_for_boundless_work(image_backbone):
    fields = image_backbone.spec.model_dump()
    fields["preprocessing"]["size"] = 10**6

    with pytest.raises(ValidationError):
        BackboneSpec.model_validate(fields)


def test_a_private_home_keeps_both_caches_and_imports_stay_lazy(tmp_path, monkeypatch):
    for variable in ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "FEDSIFT_EMBEDDING_CACHE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    program = """
import sys
from noisy_learning.backbones import cache, finding
assert not {"timm", "transformers", "huggingface_hub"} & set(sys.modules)
from huggingface_hub import constants
print(constants.HF_HUB_CACHE, cache.default_cache(), sep="\\n")
"""
    environment = private_environment(tmp_path / "private")

    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)

    caches = ("huggingface/hub", "fedsift/embeddings")
    assert printed.splitlines() == [str(tmp_path / ".cache" / cache) for cache in caches]
