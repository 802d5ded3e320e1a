"""Finds a Hugging Face config.json and reads it, however an editor has saved it."""

import os
import re
from pathlib import Path
from typing import Any

import rapidjson

from shardlab.plan.inputs import PlanError, did_you_mean
from shardlab.plan.reading.presets import CONFIGS, COURSE_GPT, preset_name
from shardlab.plan.text_files import read_text

_LARGEST = 20 * 10**6  # bytes; a classifier's config lists its labels, and may have a few MB


def find_config(model: str | os.PathLike[str]) -> dict[str, Any]:
    """The config in a file or folder, of a well-known model, or of a model on the Hub."""
    name = os.fspath(model).strip()
    is_a_name = isinstance(model, str)
    path = Path(os.path.expanduser(name))  # Path's own method raises for "~7B"
    try:
        is_folder, exists = name and path.is_dir(), name and path.exists()  # Path("") is "."
    except OSError as error:
        raise PlanError(f"Cannot look for {name[:80]}: {error.strerror}.") from None
    if is_folder and (path / "config.json").exists():
        return read_config(path / "config.json")
    if is_a_name and preset_name(name) in CONFIGS:
        return dict(CONFIGS[preset_name(name)])
    if is_folder:
        raise PlanError(f"The folder {path} has no config.json. Give the path of the file itself.")
    if exists:
        return read_config(path)
    if is_a_name and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and path.suffix != ".json":
        return read_config(_download(name))
    if not is_a_name or path.suffix == ".json" or len(path.parts) > 1:
        raise PlanError(f"There is no file or folder {path}. Check the path.")
    names = [COURSE_GPT, *CONFIGS]
    raise PlanError(
        f"Unknown model {name!r}.{did_you_mean(name, names)} Give a parameter count such as 7B or "
        "1.5B, the path of a config.json, a Hugging Face name with its owner (owner/model), or "
        f"one of: {', '.join(names)}."
    )


def _download(name: str) -> Path:
    """Fetches config.json and no other file."""
    from huggingface_hub import hf_hub_download  # slow to import

    try:
        return Path(hf_hub_download(name, "config.json"))
    except Exception as error:  # the Hub's client and its HTTP library share no narrower class
        cause = str(error).strip().partition("\n")[0]
        raise PlanError(
            f"{name} is no file or folder here, and its config.json could not be fetched from the "
            f"Hugging Face Hub ({type(error).__name__}: {cause}). Check the name and the network, "
            "run `hf auth login` if the model is gated, or save config.json and give its path."
        ) from None


def read_config(path: Path) -> dict[str, Any]:
    text = read_text(path, _LARGEST, "is not a config.json. If it holds weights, give its folder.")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # from a page that showed the file
    if not text.strip():
        raise PlanError(f"{path} is empty. Download the model's config.json again.")
    if text.lstrip().startswith("<"):
        raise PlanError(f"{path} is a web page. Save the raw file, not the page that shows it.")
    if text.startswith("version https://git-lfs"):
        raise PlanError(f"{path} is a Git LFS pointer. Run `git lfs pull` to get the file.")
    try:
        config = _Parser(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(text)
    except rapidjson.JSONDecodeError as error:
        raise PlanError(f"{path} is not valid JSON {_mistake(text, error)}") from None
    except PlanError as error:
        raise PlanError(f"{path} {error}") from None
    except ValueError:  # Python's own limit
        raise PlanError(f"{path} has a number of thousands of digits. Correct it.") from None
    except RecursionError:
        raise PlanError(f"{path} is nested too deeply to be a model's config.json.") from None
    if not isinstance(config, dict):
        raise PlanError(f"{path} is JSON, but not one object, as a model's config.json is.")
    return config


def _mistake(text: str, error: Exception) -> str:
    where, _, what = str(error).partition(": ")  # "Parse error at offset 12: Invalid value."
    offset = int(where.rpartition(" ")[2])
    lines = text.encode()[:offset].decode(errors="ignore").split("\n")
    is_cut = offset >= len(text.rstrip().encode())
    fix = (
        "It seems cut short: download it again." if is_cut else "Correct it, or download it again."
    )
    return f"at line {len(lines)}, column {len(lines[-1]) + 1}: {what} {fix}"


class _Parser(rapidjson.Decoder):
    """Refuses a key that is given two values, of which a parser would silently keep one."""

    def start_object(self) -> list[tuple[str, Any]]:
        return []

    def end_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if result.setdefault(key, value) is not value and result[key] != value:
                raise PlanError(
                    f'gives "{key}" twice, as {result[key]!r} and {value!r}. Delete one.'
                )
        return result
