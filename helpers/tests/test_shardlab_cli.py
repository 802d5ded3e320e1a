"""What the `shardlab` command does before it hands over to one of its commands."""

import subprocess
import sys

import pytest

from shardlab import cli


def test_another_command_does_not_import_the_planner(tmp_path):
    code = "from shardlab import cli; import sys; cli.main(sys.argv[1:]); print(*sys.modules)"
    words = [sys.executable, "-c", code, "progress", tmp_path]
    imported = subprocess.check_output(words, text=True).split()
    assert "shardlab.cli" in imported and {"shardlab.plan", "numpy"}.isdisjoint(imported)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows guesses a home for any name")
@pytest.mark.parametrize("words", ["start", "progress", "start work --exchange"])
def test_a_tilde_without_its_slash_is_explained(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        cli.main([*words.split(), "~my-course"])
    assert "Did you mean ~/my-course?" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
