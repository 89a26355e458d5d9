"""`python -m pipeline.analyze` runs the same command as `mindread analyze`."""

from pipeline.cli.common import make_app
from pipeline.cli.store_commands import analyze

if __name__ == "__main__":
    app = make_app(analyze)
    app()
