"""`python -m pipeline.sweep` runs the same command as `mindread sweep`."""

from pipeline.cli.common import make_app
from pipeline.cli.study_commands import sweep

if __name__ == "__main__":
    app = make_app(sweep)
    app()
