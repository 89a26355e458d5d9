"""What the product writes and prints for each golden store, through its public interface alone."""

import io
import re
import sys
import tarfile
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from html.parser import HTMLParser
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import polars as pl

import mindread

HERE = Path(__file__).resolve().parent
STORES, EXPECTED = HERE / "stores", HERE / "expected"

# Each case is a store, and the options that `mindread analyze` is given.
CASES = {
    "kinds": ("kinds", []),
    "games": ("games", []),
    "prompts": ("prompts", []),
    "experiments": ("experiments", []),
    "programs": ("programs", []),
    "precision": ("precision", []),
    "faults": ("faults", []),
    "faults_all": ("faults", ["--all", "--smoothing", "0.05"]),
    "local": ("local", []),
    "scores_only": ("scores_only", []),
    "one_role": ("one_role", []),
    "edges": ("edges", []),
    "imported": ("imported", []),
    "format_1": ("format_1", []),
    "format_2": ("format_2", []),
}

# Each transcript has the stores that its commands need, and the commands.
TRANSCRIPTS = {
    "plan": (
        ["faults", "local", "experiments"],
        [
            "plan quickstart --out new",
            "plan essay --out new --budget 50",
            "plan memory --out new --detail",
            "plan other_minds --out new --detail",
            "plan faults --detail --allow strong,cut_off,flaky,dear,locked",
            "plan local --samples 50",
        ],
    ),
    "show": (
        ["faults", "experiments", "imported"],
        [
            "show quickstart --limit 6",
            "show memory --limit 8",
            "show stated --variants stated",
            "show other_minds --wording 1 --role mentalizer",
            "show shared_program --limit 2",
            "show faults --reason any --limit 12",
            "show experiments --models weak --scenarios colour",
            "show experiments --prompts --models weak --scenarios colour",
            "show imported --limit 12",
        ],
    ),
    "status": (
        ["faults", "local", "precision", "format_1", "format_2"],
        ["status faults", "status local", "status precision", "status format_1", "status format_2"],
    ),
}

PYTHON_API = "python_api"
COMPARED_FIELDS = (
    *("verdict", "verdict_reason", "kl", "kl_low", "kl_high", "p_value", "noise_floor"),
    *("hit_rate", "distance", "distance_low", "distance_high", "undersampled", "note"),
)


@dataclass
class Outputs:
    """The results of one analysis, with no date, path or version in the texts."""

    tables: dict[str, pl.DataFrame]
    terminal: str
    page: str


def analyze_case(case: str, folder: Path) -> Outputs:
    """Unpack a case's store into the folder, analyse it, and return what that gave."""
    name, options = CASES[case]
    store = unpack(name, folder)
    terminal = run_command(["analyze", name, *options], folder)
    tables = {path.stem: pl.read_parquet(path) for path in sorted(store.glob("tables/*.parquet"))}
    written = sorted([*store.glob("tables/*"), *store.glob("charts/*")])
    page = (store / "report.html").read_text(encoding="utf-8")
    parts = [visible_text(page)]
    for chart in sorted(store.glob("charts/*.svg")):
        parts += [f"== charts/{chart.name}", visible_text(chart.read_text(encoding="utf-8"))]
    parts += ["== files", *(path.relative_to(store).as_posix() for path in written)]
    return Outputs(tables, terminal, normalise("\n".join(parts), folder))


def python_api_tables(folder: Path) -> dict[str, pl.DataFrame]:
    """Return what `compare` gives, and what `analyze` gives with a reader of the caller's own."""
    rare = {f"label {number}": 1 for number in range(60)}
    comparisons = [
        mindread.compare({"mint": 60, "vanilla": 40}, ["mint"] * 45 + ["vanilla"] * 55),
        mindread.compare({"mint": 500}, {"vanilla": 500}, smoothing=0.1),
        mindread.compare({"a": 900, "b": 100}, {"a": 890, "b": 110}, possible_labels=2),
        mindread.compare(["a", "b", None] * 20, ["a", "a", "b"] * 20),
        mindread.compare(rare, rare | {"label 0": 30}),
        mindread.compare(["a"], [None]),
    ]
    fields = [{name: getattr(row, name) for name in COMPARED_FIELDS} for row in comparisons]

    def last_word(text: str) -> str | None:
        return text.split()[-1] if "Answer" in text else None

    # The second analysis reuses the labels of the first, except where the reader differs.
    store = unpack("imported", folder)
    mindread.analyze(store)
    results = mindread.analyze(store, readers={"river": last_word})
    return {
        "compare": pl.DataFrame(fields),
        "complete": pl.DataFrame({"complete": [results.complete]}),
        "samples": results.samples().collect(),
        **{name: results.table(name) for name in ("kl", "rules", "invalid", "distributions")},
    }


def transcript(name: str, folder: Path) -> str:
    """Return each of a transcript's commands, followed by what it prints."""
    stores, commands = TRANSCRIPTS[name]
    for store in stores:
        unpack(store, folder)
    return "\n".join(
        f"$ mindread {command}\n{run_command(command.split(), folder)}" for command in commands
    )


def run_command(arguments: list[str], folder: Path) -> str:
    """Run the `mindread` command in this process, which saves its imports, and return its output."""
    (command,) = entry_points(group="console_scripts", name="mindread")
    main, printed = command.load(), io.StringIO()
    with (
        chdir(folder),
        mock.patch.object(sys, "argv", ["mindread", *arguments]),
        redirect_stdout(printed),
    ):
        try:
            main()
        except SystemExit as ending:
            assert not ending.code, f"mindread {' '.join(arguments)} exited with {ending.code}"
    return normalise(printed.getvalue(), folder)


def normalise(text: str, folder: Path) -> str:
    """Replace what depends on when, where and by which release a text was written."""
    text = text.replace(str(folder.resolve()), "<folder>").replace(str(folder), "<folder>")
    text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?( UTC)?", "<time>", text)
    text = re.sub(r"[\d.,]+ \w+ ago", "<some time> ago", text)
    text = re.sub(r"mindread \d+\.\d+\.\d+(\.dev\d+)?", "mindread <version>", text)
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines())


def visible_text(markup: str) -> str:
    """Return the text of a page or a chart, with a line for each block and each table row."""
    parser = _TextParser()
    parser.feed(markup)
    lines = (" ".join(line.split()) for line in "".join(parser.pieces).split("\0"))
    return "\n".join(line for line in lines if line)


class _TextParser(HTMLParser):
    """Collects text, tooltips and alternative texts. A NUL character marks the end of a line."""

    INLINE = frozenset({"a", "b", "i", "em", "strong", "span", "code", "small", "sup", "tspan"})

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._is_in_style = False

    def handle_starttag(self, tag, attrs):
        self._is_in_style = tag == "style"
        if tag in ("td", "th"):
            self.pieces.append(" | ")
        elif tag not in self.INLINE:
            self.pieces.append("\0")
        for name, value in attrs:
            if name in ("alt", "title") and value:
                self.pieces.append(f" [{value}] ")

    def handle_endtag(self, tag):
        self._is_in_style = False

    def handle_data(self, data):
        if not self._is_in_style:
            self.pieces.append(data)


def unpack(name: str, folder: Path) -> Path:
    """Write a golden store into the folder, and return its path."""
    for file, content in read_archive(STORES / f"{name}.tar.xz").items():
        path = folder / name / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return folder / name


def recorded_tables(case: str) -> dict[str, pl.DataFrame]:
    files = read_archive(EXPECTED / case / "tables.tar.xz")
    return {Path(name).stem: pl.read_parquet(content) for name, content in files.items()}


def read_archive(path: Path) -> dict[str, bytes]:
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def write_archive(path: Path, files: dict[str, bytes]) -> None:
    """Write an archive whose bytes depend only on the files' names and contents."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:xz") as archive:
        for name in sorted(files):
            member = tarfile.TarInfo(name)
            member.size = len(files[name])
            archive.addfile(member, io.BytesIO(files[name]))
