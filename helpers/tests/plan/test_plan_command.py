"""`shardlab plan`, on configs as people save them and on bad input."""

import json

import pytest

from shardlab import cli
from shardlab.plan import Job, PlanError, count_parameters, search

CONFIG = {
    "model_type": "llama",
    "vocab_size": 1000,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": False,
}
PARAMETERS = 2 * 1000 * 64 + 64 + 2 * (2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 160 + 2 * 64)
TEXT = json.dumps(CONFIG, indent=2)


def changed(**values):
    return json.dumps({k: v for k, v in (CONFIG | values).items() if v is not None}).encode()


@pytest.fixture
def plan(capsys):
    def run(model, *options):
        code = cli.main(["plan", str(model), "--gpus", "4", "--device", "t4", *options])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "config.json").write_bytes(data)
        return tmp_path / "config.json"

    return save


def test_the_table_and_the_json_give_the_same_layouts(plan):
    code, table, _ = plan("500M")
    answer = json.loads(plan("500M", "--json")[1])
    assert code == 0 and answer["parameters"] == 500_000_000
    assert f"{len(answer['layouts'])} layouts fit" in table
    best = answer["layouts"][0]
    assert best["peak_bytes"] == sum(best["peak_by_kind"].values()) <= answer["usable_bytes"]
    assert f"{best['peak_bytes'] / 1e9:.2f}" in table.splitlines()[5]


@pytest.mark.ranks
def test_trace_adds_the_simulated_peak(plan):
    traced = json.loads(plan("course-gpt", "--trace", "--json")[1])["trace"]
    assert traced["traced_peak_bytes"] == pytest.approx(traced["planned"]["peak_bytes"], rel=0.1)


@pytest.mark.parametrize("text", ["500M", "0.5b", " 500 million ", "5e8", "500,000,000"])
def test_a_count_may_be_typed_in_any_usual_way(text):
    assert count_parameters(text) == 500_000_000


SAME = {
    "clean": TEXT.encode(),
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-16 with no mark": TEXT.encode("utf-16-be"),
    "a comment's marks inside text": changed(_name_or_path="https://x/*y*/, }"),
    "comments and a last comma": TEXT.replace("\n}", ", // mine\n /* end */ }").encode(),
    "no-break spaces": TEXT.replace("  ", "\N{NO-BREAK SPACE} ").encode(),
    "numbers as text and floats": changed(hidden_size="64", vocab_size=1000.0),
    "false as text": changed(tie_word_embeddings="false"),
    "a name in Latin-1": TEXT.replace("{", '{"_name_or_path": "é",').encode("latin-1"),
}


@pytest.mark.parametrize("data", SAME.values(), ids=SAME)
def test_a_config_as_people_save_it_gives_the_same_count(saved, data):
    path = saved(data)
    assert count_parameters(path) == count_parameters(str(path.parent)) == PARAMETERS


BROKEN = {
    "is empty": b"",
    "cut short": TEXT[:60].encode(),
    "web page": b"<!doctype html>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1",
    "not one object": b"[1]",
    "twice": TEXT.replace("{", '{"hidden_size": 32,').encode(),
    'no "model_type"': changed(model_type=None),
    "Did you mean llama": changed(model_type="lama"),
    'does not give "hidden_size"': changed(hidden_size=None),
    '"num_hidden_layers"': changed(num_hidden_layers=-2),
    "key-value heads": changed(num_key_value_heads=3),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_config_is_refused_with_its_cause(plan, saved, cause):
    code, out, error = plan(saved(BROKEN[cause]))
    assert (code, out) == (2, "") and cause in error


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lama-3.1-8b"], "Did you mean llama-3.1-8b"),
        (["missing/config.json"], "no file or folder"),
        (["~7B"], "~7B"),
        (["7B", "--calibrate", "~runs.csv"], "Cannot read ~runs.csv"),
        (["gpt2", "--lora", "8", "--four-bit", "--trace"], "Leave out lora"),
        (["0B"], "1 or more"),
        (["7"], "write 7M or 7B"),
        (["7B", "--gpus", "0"], "--gpus"),
        (["7B", "--device", "a100"], "two sizes"),
        (["7B", "--device", "h1000"], "Did you mean h100"),
        (["7B", "--seq", "-1"], "seq"),
        (["7B", "--reserve", "nan"], "reserve"),
        (["gpt2", "--seq", "4096"], "1,024"),
    ],
)
def test_a_senseless_argument_is_refused_with_its_cause(plan, arguments, cause):
    code, out, error = plan(*arguments)
    assert (code, out) == (2, "") and cause in error


def test_code_that_comes_with_a_model_is_never_run(saved, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"}
    assert count_parameters(saved(changed(auto_map=code))) == PARAMETERS
    with pytest.raises(PlanError, match="never runs that"):
        count_parameters(saved(changed(auto_map=code, model_type="mine")))
    assert not (tmp_path / "ran").exists()


def test_for_a_name_on_the_hub_only_the_config_is_fetched(saved, monkeypatch):
    asked, path = [], saved(TEXT.encode())
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *what: asked.append(what) or path)
    assert count_parameters("owner/model") == PARAMETERS
    assert asked == [("owner/model", "config.json")]


def test_a_models_name_stays_text_in_a_notebook(tmp_path):
    (path := tmp_path / "<b>.json").write_text(TEXT)
    page = search(Job(path), 2, "t4")._repr_html_()
    assert "&lt;b&gt;.json" in page and "<b>" not in page
