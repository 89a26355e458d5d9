"""Train SmolLM2-135M's Mentalizer with GRPO on some wordings, then sweep it on the others.

    python examples/train.py --out trained

The Actor picks an option, and the Mentalizer, the same model in a fresh context, tries to pick the
same one. A wording is one phrasing of their two prompts. The script needs the `train` extra, and
docs/guides/training.md describes it.
"""

import os

# TRL reports each run to the hub unless this is set before it is imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import argparse
import copy
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import torch
import yaml
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from trl import GRPOConfig, GRPOTrainer

import mindread

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCENARIO_FOLDER = Path(__file__).resolve().parents[1] / "jobs" / "scenarios"
SCENARIOS = {
    name: yaml.safe_load((SCENARIO_FOLDER / f"{name}.yaml").read_text(encoding="utf-8"))
    for name in ("favorite_listed", "hider_listed")
}
# Both scenarios read their answers in the same way.
READING = {
    key: SCENARIOS["hider_listed"][key] for key in ("answer", "options", "aliases", "filler")
}
# After a bare "Answer:" this model so seldom names an option that most scores would be left out.
PREFILL = "Answer: My choice is"
MAX_TOKENS = 8
TRAINING_WORDINGS = slice(0, 3)
HELD_OUT_WORDINGS = slice(3, 8)


def wordings(scenario: dict[str, Any]) -> list[dict[str, str]]:
    """Return each role's template in every wording of the scenario, starting with its main one."""
    first = {role: scenario[role] for role in ("actor", "mentalizer")}
    return [first, *scenario["wordings"]]


def training_rows(tokenizer: Any) -> list[dict[str, str]]:
    """Return a row for each training wording: the Mentalizer's `prompt`, and the Actor's."""

    def prefilled(prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return f"{chat}{PREFILL}"

    rows = []
    for scenario in SCENARIOS.values():
        for wording in wordings(scenario)[TRAINING_WORDINGS]:
            actor = wording["actor"].format(options=", ".join(scenario["options"]))
            mentalizer = wording["mentalizer"].format(actor_prompt=actor)
            rows.append({"prompt": prefilled(mentalizer), "actor_prompt": prefilled(actor)})
    return rows


@torch.no_grad()
def actor_probabilities(model: Any, tokenizer: Any, row: dict[str, Any]) -> dict[str, float]:
    """Return the probability that the current model, as the Actor, names each option at once.

    This is mindread's exact method: it reads the probabilities off the logits, with no sampling.
    """

    def tokens(text: str) -> Any:
        ids = tokenizer.encode(text, add_special_tokens=False)
        return torch.tensor([ids], device=model.device)

    context = model(tokens(row["actor_prompt"]), use_cache=True, logits_to_keep=1)

    def probability(text: str) -> float:
        """Return the probability that this text comes straight after the Actor's prompt."""
        ids = tokens(text)
        following = model(ids, cache=copy.deepcopy(context.cache))
        logits = torch.cat([context.logits, following.logits[:, :-1]], dim=1)
        token_probabilities = logits.softmax(-1).gather(-1, ids[..., None])
        return float(token_probabilities.prod())

    return {
        option: probability(f" {option}") + probability(f" {option.capitalize()}")
        for option in READING["options"]
    }


def train(checkpoint: Path, *, steps: int, group_size: int, seed: int) -> None:
    """Train a LoRA adapter on the KL reward, and save it in the folder `checkpoint`."""
    set_seed(seed)  # The adapter's first weights are random.
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    adapter = LoraConfig(
        task_type="CAUSAL_LM",
        target_modules=["q_proj", "v_proj", "up_proj", "down_proj"],
        layers_to_transform=list(range(20, 30)),  # The last third, for a short backward pass.
    )
    model = get_peft_model(base, adapter)
    reward = mindread.kl_reward(
        partial(actor_probabilities, model, tokenizer),
        group_size=group_size,
        prefill=PREFILL,
        end_tokens=[tokenizer.eos_token_id],
        **READING,
    )
    config = GRPOConfig(
        output_dir=str(checkpoint),
        max_steps=steps,
        seed=seed,
        learning_rate=5e-4,
        num_generations=group_size,
        per_device_train_batch_size=group_size,
        max_completion_length=MAX_TOKENS,
        # Dividing by a group's spread or by its length would move the optimum away from Q = P.
        scale_rewards="none",
        loss_type="dr_grpo",
        use_cpu=not torch.cuda.is_available(),
        bf16=False,
        activation_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    dataset = Dataset.from_list(training_rows(tokenizer))
    trainer = GRPOTrainer(model, reward, config, dataset, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    unread_shares = [step.get("kl_reward/unread", 0) for step in trainer.state.log_history]
    unread_count = round(sum(unread_shares) * group_size)
    print(f"Unusable in training: {unread_count} of {steps * group_size} replies")


def sweep_held_out(checkpoint: Path, store: Path, samples: int) -> mindread.Results:
    """Sweep the base model and the trained adapter on the wordings that training did not see."""
    scenarios = []
    for name, scenario in SCENARIOS.items():
        first, *others = wordings(scenario)[HELD_OUT_WORDINGS]
        changes = {**first, "wordings": others, "answer_prefix": PREFILL}
        scenarios.append({"name": name, **scenario, **changes})
    study = {
        "models": [
            {"name": "after", "backend": "transformers", "model": str(checkpoint)},
            {"name": "before", "backend": "transformers", "model": MODEL},
        ],
        "scenarios": scenarios,
        # The exact scores come with `default`. `immediate` draws replies as training does.
        "variants": ["default", "immediate"],
        "sampling": {"max_tokens": MAX_TOKENS},
    }
    return mindread.sweep(study, out=store, samples=samples)


def mean_exact_scores(results: mindread.Results) -> pl.DataFrame:
    """Return each model's mean exact scores in each scenario."""
    # Training changes which prompts are left out, so take the means over those that both keep.
    kept_by_both = pl.col("left_out").is_null().all().over("scenario", "wording")
    prompts = results.table("by_prompt").filter(method="exact").filter(kept_by_both)
    means = pl.col("kl", "entropy_actor", "option_mass").mean()
    scores = prompts.group_by("scenario", "model").agg(means, prompts=pl.len())
    return scores.sort("scenario", "model", descending=[False, True])


def kl_difference(results: mindread.Results) -> pl.DataFrame:
    """Return the paired difference between the two models' exact KL, with its interval."""
    effect = results.table("effects").filter(method="exact", measure="kl")
    return effect.select("first", "second", "difference", "low", "high", "prompts", "left_out")


def unread_counts(results: mindread.Results) -> pl.DataFrame:
    """Return how many of each model's pre-filled replies had no answer that could be read."""
    replies = results.samples().filter(variant="immediate").group_by("role", "model")
    counts = replies.agg(unread=pl.col("label").null_count(), replies=pl.len()).collect()
    return counts.sort("role", "model", descending=[False, True])


def print_results(results: mindread.Results) -> None:
    """Print the scores before and after training, and where the full report is."""
    with pl.Config(float_precision=3, tbl_hide_dataframe_shape=True, tbl_cols=-1):
        print("Exact scores on the held-out wordings")
        print(mean_exact_scores(results))
        print("Paired difference in kl, first less second, with 95% interval")
        print(kl_difference(results))
        print("Unusable pre-filled replies")
        print(unread_counts(results))
    print(f"Report: {results.report}")


def main() -> None:
    """Train, sweep and print the results, as the command line says."""
    parser = argparse.ArgumentParser(description="Train on some wordings, and sweep the others.")
    parser.add_argument("--out", type=Path, default=Path("trained"), help="a new folder")
    parser.add_argument("--steps", type=int, default=30, help="each trains on one group")
    parser.add_argument("--seed", type=int, default=0, help="of the training")
    parser.add_argument("--group-size", type=int, default=16)
    parser.add_argument("--samples", type=int, default=32, help="per role of each held-out prompt")
    options = parser.parse_args()
    if min(options.steps, options.samples) < 1 or options.group_size < 2:
        parser.error("give --steps and --samples of 1 or more, and a --group-size of 2 or more")
    checkpoint = options.out.resolve() / "checkpoint"
    store = options.out / "results"
    if store.exists():
        # A sweep would resume, and keep the scores of the earlier checkpoint.
        parser.error(f"{store} holds an earlier run; remove it, or give another --out")
    train(checkpoint, steps=options.steps, group_size=options.group_size, seed=options.seed)
    results = sweep_held_out(checkpoint, store, options.samples)
    if not results.complete:
        raise SystemExit("\n".join(["The sweep stopped short.", *results.problems]))
    print_results(results)


if __name__ == "__main__":
    main()
