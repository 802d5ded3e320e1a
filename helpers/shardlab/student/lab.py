"""The settings under which `shardlab start` opens JupyterLab: a student's tools, and clear tabs."""

import json
import os
from pathlib import Path

from jupyter_core.paths import jupyter_config_path

from shardlab.student.exchange import CONFIG

SETTINGS = ".jupyter"
DEFAULT_EXCHANGE = Path("/usr/local/share/nbgrader/exchange")  # nbgrader's own

# A lesson and its assignment have one file name. A tab's tooltip has the whole path.
_TABS = "".join(
    f'.lm-TabBar-tab[title*="{kind.lower()}s/"][title*=".ipynb"] .lm-TabBar-tabLabel::before '
    f'{{ content: "{kind} "; }}\n'
    for kind in ("Lesson", "Assignment", "Backup")
)


def machine_may_have_an_exchange() -> bool:
    folders = jupyter_config_path()
    return DEFAULT_EXCHANGE.is_dir() or any(Path(each, CONFIG).exists() for each in folders)


def lab_environment(folder: Path, has_exchange: bool) -> dict[str, str]:
    """Write the settings into the work folder. Returns the variables that make Jupyter use them."""
    hidden_pages = ["formgrader", "course-list", "create-assignment"]
    # Validate stops a cell after 30 s and runs edited checks, so its verdict is not the grader's.
    hidden_pages += ["validate-assignment"]
    stopped_services = ["formgrader", "course_list"]
    if not has_exchange:
        hidden_pages += ["assignment-list", "menu"]
        stopped_services += ["assignment_list"]
    settings = folder / SETTINGS
    switched_off = {f"nbgrader.server_extensions.{name}": False for name in stopped_services}
    files = {
        "labconfig/page_config.json": {
            "disabledExtensions": {f"@jupyter/nbgrader:{name}": True for name in hidden_pages}
        },
        # A link to the glossary would otherwise open its source in the editor.
        "labconfig/default_setting_overrides.json": {
            "@jupyterlab/docmanager-extension:plugin": {
                "defaultViewers": {"markdown": "Markdown Preview"}
            }
        },
        "jupyter_server_config.d/shardlab.json": {
            "ServerApp": {"jpserver_extensions": switched_off}
        },
        "jupyter_server_config.json": {
            "LabApp": {"custom_css": True},
            "ServerApp": {"tornado_settings": {"static_custom_path": [str(settings)]}},
        },
    }
    for name, content in files.items():
        (settings / name).parent.mkdir(parents=True, exist_ok=True)
        (settings / name).write_text(json.dumps(content))
    (settings / "custom.css").write_text(_TABS)
    paths = filter(None, [str(settings), os.environ.get("JUPYTER_CONFIG_PATH")])
    return {"JUPYTER_CONFIG_PATH": os.pathsep.join(paths)}
