"""Settings that nbgrader and shardgrade share. docs/grading.md lists them."""

import os

c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "shardlab"
c.CourseDirectory.ignore = [".ipynb_checkpoints", "*.pyc", "__pycache__", "feedback", ".DS_Store"]

# A release must not depend on when its source was last run.
c.ClearOutput.remove_metadata_fields = {"collapsed", "scrolled", "execution", "ExecuteTime"}

# Seconds for one cell, which may launch ranks several times.
c.Execute.timeout = 180

# Stock nbgrader gives 0 to a test that writes to stderr, as any warning from torch does.
c.IgnorePattern.enabled = True
c.IgnorePattern.pattern = "(?s).+"

# nbgrader's own buttons would run students' code outside the sandbox, show students the hidden
# tests, give held work 0, and release pictures from the solutions.
c.Autograde.exporter_class = "shardgrade.nbgrader_hooks.AutogradeOnlyFromTerminal"
c.GenerateFeedback.exporter_class = "shardgrade.nbgrader_hooks.RefuseFeedback"
c.ExportApp.plugin_class = "shardgrade.nbgrader_hooks.RefuseExport"
c.GenerateAssignment.preprocessors.append("shardgrade.nbgrader_hooks.ClearUnusedAttachments")

# On Gradescope, take torch's CPU build. PyPI's build for Linux brings 3 GB of CUDA libraries.
c.Shardgrade.requirements = ["--extra-index-url https://download.pytorch.org/whl/cpu"]

# torch is imported once for the whole class, and each submission gets its own rank server.
c.Shardgrade.preload = ["shardlab.ranks.server:preload_launcher"]
c.Shardgrade.preload_if_used = ["shardlab.checks.*", "shardlab.plots"]
c.Shardgrade.before_kernel = ["shardlab.ranks.starter:fork_server"]
# The checks of one submission share ranks. Without this line, each launch forks its own.
c.Shardgrade.before_kernel += ["shardlab.ranks.kept:keep_ranks"]

# A submission gets none of your environment variables unless it is named here.
c.Shardgrade.environment = {k: v for k, v in os.environ.items() if k == "SHARDLAB_START"}
