"""Whatever was edited, swept, dropped or merged before, a full sweep gives a fresh store's tables.

A simulated researcher takes random steps. Every reply of the stand-in model has a serial number and
a digest of the messages that it answers, so the test can follow each sample that was paid for.

EDIT_SEQUENCES=200 runs that many sequences in place of the few that CI runs.
"""

import copy
import csv
import os
import random
import shutil
from collections import Counter, defaultdict

import polars as pl
import pytest
import yaml

import mindread
from pipeline.analysis.tables import analyse
from pipeline.study.prompts.parents import ShownParent, fill_slots
from storage.layout import CellKey
from storage.prompts import by_group_id
from storage.reader import Store
from tests.support.in_process import ANSWERS, StandIn, digest_of, serial_and_digest

STEPS = 30
CELL = list(CellKey._fields)
PLACE = [*CELL, "item", "wording"]
MODELS = {
    "a": {"backend": "openai", "model": "a", "base_url": "http://127.0.0.1:9/v1"},
    "b": {"backend": "transformers", "model": "b"},
    "c": {"backend": "transformers", "model": "c"},
}
VARIANTS = {
    "default": {},
    "pirate": {"system": "You are a pirate."},
    "rotated": {"rotate": True},
    "stranger": {"mentalizer": "A stranger was told: {actor_prompt}"},
    "told": {"mentalizer": "Your clone said {actor_answer}. And you?"},
    "memory": {"memory": True},
    "about_b": {"target": "b"},
}
SCENARIOS = {
    "colour": ({"answer": "choice", "options": ANSWERS}, "{options}"),
    "shade": ({"answer": "choice", "options": ANSWERS}, "{options}"),
    "things": ({"answer": "text"}, "{thing}"),
}
THINGS = ["river", "citty", "city", "fish"]
ACTORS = ["Pick ", "Choose ", "Name ", "Say "]
MENTALIZERS = ["Guess: {actor_prompt}", "Predict: {actor_prompt}", "What did your clone say?"]


class StudyDraft:
    """A study file's content, with the edits that a researcher makes."""

    def __init__(self, rng):
        self.rng = rng
        self.samples = 3
        self.contrasts = []
        self.models = rng.sample(list(MODELS), 2)
        self.variants = ["default", *rng.sample(list(VARIANTS)[1:], 2)]
        self.scenarios = ["colour", "things"]
        # A wording is an index into ACTORS and one into MENTALIZERS.
        self.wordings = {name: [(0, 0), (1, 0)] for name in SCENARIOS}
        self.items = THINGS[:2]
        self.id_style = None  # or ids by "row" or by "name"
        self.prefix = "Answer:"
        self.has_aliases = False

    def edit(self):
        """Make one random edit, and return its kind for the log."""
        rng, scenario = self.rng, self.rng.choice(self.scenarios)
        wordings = self.wordings[scenario]
        every_wording = [(a, m) for a in range(len(ACTORS)) for m in range(len(MENTALIZERS))]
        pairs = [("pirate", "default"), ("default", "stranger"), ("b", "a"), ("shade", "colour")]
        kind = rng.randrange(12)
        match kind:
            case 0:
                self._edit_list(self.models, MODELS)
            case 1:
                self._edit_list(self.variants, VARIANTS)
            case 2:
                self._edit_list(self.scenarios, SCENARIOS)
            case 3 | 4:
                self._edit_list(wordings, every_wording)
            case 5:  # only the Mentalizer's text
                number = rng.randrange(len(wordings))
                edited = (wordings[number][0], rng.randrange(len(MENTALIZERS)))
                if edited not in wordings:
                    wordings[number] = edited
            case 6 | 7:
                self._edit_list(self.items, THINGS)
            case 8:
                self.id_style = rng.choice([None, "row", "name"])
            case 9:
                self.contrasts = rng.sample(pairs, rng.randrange(3))
            case 10:
                self.samples = rng.choice([2, 3, 4])
            case 11 if rng.random() < 0.5:
                self.prefix = rng.choice(["Answer:", "I say"])
            case 11:
                self.has_aliases = not self.has_aliases
        return f"edit {kind}"

    def _edit_list(self, entries, choices):
        """Shuffle the list, or add, remove or replace one entry, in place."""
        unused = [choice for choice in choices if choice not in entries]
        action = self.rng.choice(["add", "remove", "replace", "shuffle"])
        if action == "shuffle":
            self.rng.shuffle(entries)
        elif action == "remove" and len(entries) > 1:
            entries.pop(self.rng.randrange(len(entries)))
        elif action == "replace" and unused:
            entries[self.rng.randrange(len(entries))] = self.rng.choice(unused)
        elif unused and len(entries) < 4:
            entries.insert(self.rng.randint(0, len(entries)), self.rng.choice(unused))

    def content(self):
        """Return the study's keys, less the variants and contrasts that name a missing entry."""
        variants = [name for name in self.variants if name != "about_b" or "b" in self.models]
        names = {*self.models, *variants, *self.scenarios}
        return {
            "samples": self.samples,
            "models": [MODELS[name] for name in self.models],
            "scenarios": [self._scenario(name) for name in self.scenarios],
            "variants": [{"name": name, **VARIANTS[name]} for name in variants or ["default"]],
            "contrasts": [
                {"claim": f"{first} is closer", "closer": first, "than": second}
                for first, second in self.contrasts
                if {first, second} <= names
            ],
        }

    def _scenario(self, name):
        keys, subject = SCENARIOS[name]
        first, *others = (
            {"actor": f"{ACTORS[actor]}{subject}.", "mentalizer": MENTALIZERS[mentalizer]}
            for actor, mentalizer in self.wordings[name]
        )
        entry = {"name": name, **keys, **first, "wordings": others, "answer_prefix": self.prefix}
        if name == "things":
            entry["items"] = [{"thing": thing} for thing in self.items]
            if self.id_style:
                for row, item in enumerate(entry["items"]):
                    item["id"] = f"q{row}" if self.id_style == "row" else item["thing"].upper()
            if self.has_aliases:
                entry["aliases"] = {"red": ["green"]}
        return entry


class Workspace:
    """A study file and its store, with the serial numbers of the samples that it should hold."""

    def __init__(self, folder, study):
        self.folder, self.study, self.out = folder, study, folder / "store"
        self.held = set()
        self.dropped = {}  # serial numbers, by the name of the drop
        folder.mkdir(exist_ok=True)

    def write(self):
        file = self.folder / "study.yaml"
        file.write_text(yaml.safe_dump(self.study.content()))
        return file

    def fork(self, folder):
        """Return a copy of the study and its store, which shares the random stream."""
        shutil.copytree(self.folder, folder)
        other = Workspace(folder, copy.deepcopy(self.study, {id(self.study.rng): self.study.rng}))
        other.held = set(self.held)
        return other


def serials_in(folder, *parts):
    """Return the serial number of each reply in these subfolders of a store."""
    files = [file for part in parts for file in folder.glob(f"{part}/**/*.parquet")]
    return [
        serial_and_digest(text)[0]
        for file in files
        for text in pl.read_parquet(file, hive_partitioning=False)["text"]
    ]


def counted_replies(analysis):
    """Return each reply in the tables, with its label, its text, and the prompt that it stands under."""
    replies = []
    columns = [*PLACE, "rotation", "role", "prompt", "index", "label"]
    for cell in analysis.prompts:
        texts = {
            (row["role"], row["prompt"], row["index"]): row["text"]
            for rows in analysis.view.whole_samples.read(cell, ["text"])
            for row in rows.to_pylist()
        }
        for labels in analysis.labels.read_cell(cell, columns):
            for row in labels.iter_rows(named=True):
                replies.append(row | {"text": texts[row["role"], row["prompt"], row["index"]]})
    return replies


def current_prompts(store):
    """Return the cell, position and prompts' contents of each prompt group that is not retired."""
    return {
        (cell, group[0].group_key, frozenset(prompt.content for prompt in group))
        for cell, prompts in store.prompts().items()
        for group in by_group_id(prompts).values()
        if not group[0].retired
    }


def without_positions(groups):
    return {(cell, content) for cell, _, content in groups}


def place_of(reply):
    return CellKey.of(reply), reply["item"], reply["wording"], reply["rotation"]


class Researcher:
    """Takes random actions on a workspace, and at times on a copy that is merged back later."""

    def __init__(self, folder, stand_in, seed):
        self.folder, self.stand_in, self.rng = folder, stand_in, random.Random(seed)
        self.main, self.copy = Workspace(folder / "main", StudyDraft(self.rng)), None
        self.count = 0
        self.log = []
        self.children_seen = {}  # their serial numbers, by their parent's text and their digest

    def step(self):
        """Take one random action, and check that it has kept every sample."""
        self.count += 1
        workspace = self.copy if self.copy and self.rng.random() < 0.4 else self.main
        actions = {
            self.edit: 10,
            self.sweep_part: 3,
            self.sweep_store: 1,
            self.sweep_and_check: 3,
            self.drop: 1.5,
            self.restore: 1.5,
            self.fork_or_merge: 2,
            self.correct: 1.5,
        }
        (action,) = self.rng.choices(list(actions), list(actions.values()))
        self.log.append((workspace.folder.name, action.__name__))
        self.log[-1] += (action(workspace),)
        # Nothing that was paid for is ever lost, or stored twice.
        assert workspace.held <= set(serials_in(workspace.out, "samples", "superseded", "aside"))
        assert max(Counter(serials_in(workspace.out, "samples")).values(), default=1) == 1

    def edit(self, workspace):
        return workspace.study.edit()

    def sweep(self, workspace, source, **options):
        """Sweep a file or a store. Return the purchases, or None if there was nothing to run."""
        before = len(self.stand_in.purchases)
        try:
            self.stand_in.sweep(source, workspace.out, **options)
        except mindread.InputError as error:
            allowed = ("No cell can run", "holds no study", "has no such cell")
            assert any(reason in str(error) for reason in allowed), error
            return None
        assert self.stand_in.complete or options or source == workspace.out
        bought = self.stand_in.purchases[before:]
        workspace.held |= {purchase.serial for purchase in bought}
        return bought

    def sweep_part(self, workspace):
        """Sweep with one or two options that narrow the plan, and check what that retires."""
        content, rng = workspace.study.content(), self.rng
        options = {
            "models": rng.choice(workspace.study.models),
            "scenarios": rng.choice(content["scenarios"])["name"],
            "variants": rng.choice(content["variants"])["name"],
            "wordings": 1,
            "samples": rng.choice([1, 5]),
        }
        options = dict(rng.sample(list(options.items()), rng.randint(1, 2)))
        before = current_prompts(Store(workspace.out))
        if self.sweep(workspace, workspace.write(), **options) is not None:
            now, listed = map(current_prompts, (Store(workspace.out), self.fresh_store(workspace)))
            # It retires all that the study has deleted, and no question that the study still asks.
            assert now <= listed
            assert without_positions(before) & without_positions(listed) <= without_positions(now)
        return options

    def sweep_store(self, workspace):
        options = self.rng.choice([{}, {"samples": 4}, {"wordings": 3}])
        self.sweep(workspace, workspace.out, **options)
        return options

    def fresh_store(self, workspace):
        out = self.folder / f"fresh-{len(self.stand_in.purchases)}"
        self.stand_in.sweep(workspace.write(), out)
        return Store(out)

    def sweep_and_check(self, workspace):
        """Sweep the whole study, and compare the outcome with a sweep into an empty store."""
        stock = self.stock(workspace)
        self.usable = set(serials_in(workspace.out, "samples", "superseded"))
        bought = self.sweep(workspace, workspace.write())
        if bought is None:
            return
        edited, fresh = analyse(Store(workspace.out)), analyse(self.fresh_store(workspace))
        self.check_rows(edited.tables, fresh.tables)
        assert not any(edited.shortfall)
        replies = counted_replies(edited)
        self.check_replies(replies, fresh)
        self.check_purchases(bought, stock, replies, fresh)
        everything = counted_replies(analyse(Store(workspace.out), include_retired=True))
        serials = [serial_and_digest(reply["text"])[0] for reply in everything]
        assert len(serials) == len(set(serials)) >= len(replies)

    def check_rows(self, edited, fresh):
        """Check that two sets of tables have the same rows, and the same noiseless scores."""
        for name, columns in (
            ("kl", [*CELL, "method"]),
            ("by_prompt", [*PLACE, "method"]),
            ("findings", ["kind", "first", "second", "claim"]),
            ("contrasts", [*CELL, "method", "baseline_model", "baseline_variant"]),
            ("skipped", CELL),
        ):
            rows = [set(tables[name].select(columns).rows()) for tables in (edited, fresh)]
            assert rows[0] == rows[1], name
        scores = [
            tables["by_prompt"].filter(pl.col("method") != "sampled").sort(*PLACE, "method")["kl"]
            for tables in (edited, fresh)
        ]
        assert scores[0].to_list() == pytest.approx(scores[1].to_list())

    def check_replies(self, replies, fresh):
        """Check that each reply answers what the study now asks there, with its own parent."""
        prompts = {
            (cell, *prompt.group_key, prompt.rotation, prompt.role): prompt
            for cell, cell_prompts in fresh.prompts.items()
            for prompt in cell_prompts
        }
        actors = {(place_of(r), r["index"]): r for r in replies if r["role"] == "actor"}
        for reply in replies:
            prompt = prompts[*place_of(reply), reply["role"]]
            messages = prompt.messages
            if prompt.parent_role:
                parent = actors[place_of(reply), reply["index"]]
                messages = fill_slots(prompt, ShownParent(parent["text"], parent["label"]))
            assert serial_and_digest(reply["text"])[1] == digest_of(messages)
        counts = Counter((place_of(reply), reply["role"]) for reply in replies)
        for key, needed in Counter(
            (place_of(r), r["role"]) for r in counted_replies(fresh)
        ).items():
            assert counts[key] >= needed

    def stock(self, workspace):
        """Return the sample counts of the store's prompts, by their cell and their content."""
        store, stock = Store(workspace.out), defaultdict(list)
        samples = store.samples()
        for cell, prompts in store.prompts().items():
            counts = samples.counts(cell)
            for prompt in prompts:
                stock[cell, prompt.content].append(counts[prompt.key])
        return stock

    def check_purchases(self, bought, stock, replies, fresh):
        """Check that only what the store lacked was bought, and no child twice for one parent."""
        allowed = Counter()
        for record in fresh.catalog.cells:
            left = {}
            for prompt in (p for p in fresh.prompts[record.key] if not p.parent_role):
                held = left.setdefault(prompt.content, sorted(stock[record.key, prompt.content]))
                # Where a cell has one content twice, either's samples may go to either question.
                lacking = len(record.indices(prompt)) - (held.pop(0) if held else 0)
                allowed[record.key, prompt.role, digest_of(prompt.messages)] += max(0, lacking)
        chained = {cell for cell, prompts in fresh.prompts.items() if prompts[-1].parent_role}
        for key, count in Counter(purchase[1:] for purchase in bought).items():
            assert (key[0] in chained and key[1] == "mentalizer") or count <= allowed[key]

        actors = {(place_of(r), r["index"]): r["text"] for r in replies if r["role"] == "actor"}
        new = {purchase.serial for purchase in bought}
        for reply in (r for r in replies if CellKey.of(r) in chained and r["role"] != "actor"):
            serial, digest = serial_and_digest(reply["text"])
            earlier = self.children_seen.setdefault(
                (actors[place_of(reply), reply["index"]], digest), []
            )
            assert serial not in new or not self.usable.intersection(earlier)
            earlier.append(serial)

    def drop(self, workspace):
        """Drop what matches two properties of a random prompt."""
        held = mindread.show(workspace.out, prompts=True)
        if held.is_empty():
            return None
        row = held.row(self.rng.randrange(len(held)), named=True)
        options = {
            "models": row["models"][0],
            "scenarios": row["scenario"],
            "variants": row["variant"],
            "items": row["item"],
            "wording": row["wording"],
        }
        options = dict(self.rng.sample(list(options.items()), 2))
        name = mindread.drop(workspace.out, analyze=False, **options).name
        workspace.dropped[name] = set(serials_in(workspace.out / "dropped" / name, "samples"))
        workspace.held -= workspace.dropped[name]
        return options

    def restore(self, workspace):
        if workspace.dropped:
            name = self.rng.choice(list(workspace.dropped))
            mindread.restore(workspace.out, name, analyze=False)
            workspace.held |= workspace.dropped.pop(name)

    def fork_or_merge(self, _):
        if self.copy is None:
            self.copy = self.main.fork(self.folder / f"copy-{self.count}")
            return "fork"
        other, self.copy = self.copy, None
        try:
            mindread.merge(other.out, self.main.out, analyze=False)
        except mindread.InputError as error:
            # Each side has put a text of its own in one position, or corrected one reply its own way.
            assert "prompt of" in str(error) or "two labels" in str(error)
            return "refused"
        self.main.held |= set(serials_in(other.out, "samples"))
        return "merge"

    def correct(self, workspace):
        """Correct a few Actors whose label a Mentalizer may have been shown, or undo all that."""
        file = workspace.out / "corrections.csv"
        actors = [
            (cell.scenario, text)
            for cell in sorted(Store(workspace.out).samples().cells())
            for rows in Store(workspace.out).samples().read_role(cell, "actor", ["text"])
            for text in rows["text"].to_pylist()
            if cell.variant == "told"
        ]
        if file.exists() and self.rng.random() < 0.5:
            file.unlink()
        elif actors:
            with file.open("w", newline="") as sheet:
                chosen = self.rng.sample(actors, min(4, len(actors)))
                rows = [(*actor, self.rng.choice([*ANSWERS, ""])) for actor in chosen]
                csv.writer(sheet).writerows([("scenario", "text", "label"), *rows])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("EDIT_SEQUENCES", 3))))
def test_a_full_sweep_gives_the_tables_of_a_fresh_store(tmp_path, monkeypatch, seed):
    researcher = Researcher(tmp_path, StandIn(monkeypatch), seed)
    researcher.sweep(researcher.main, researcher.main.write())
    try:
        for _ in range(STEPS):
            researcher.step()
        researcher.sweep_and_check(researcher.main)
    finally:
        print(*researcher.log, sep="\n")
