# The words of docs/reference/tables.md. Each table's list of columns comes from the code, and
# `make docs` fails if a table or a column is missing here.

# What one row of each table is, in the order of the page.
tables:
  findings: The verdict on each contrast, with the effect that it rests on.
  effects: Each contrast's difference, by measure and method, for each model and for `all`.
  summary: Each model's mean scores, ranked within a variant and a method.
  kl: The scores of each cell that has a Mentalizer or a reference, by method.
  by_prompt: The same for each prompt.
  answers: The main measure of each cell that has one role.
  answers_by_prompt: The same for each prompt.
  measures: Every measure of each role's answers.
  games: Each game's payoff against a copy.
  games_by_prompt: The same for each prompt.
  moves: The share of each move in a game.
  distributions: Each answer's share, by prompt and role.
  labels: Each reply's label. It is written only as Parquet.
  invalid: The unusable replies, by reason.
  rules: The usable replies, by the rule that read them. `share` is of all the role's replies.
  reader: What a model reader did in each cell.
  judgements: Each judge's label for each reply.
  by_judgement: The answers among the replies that a judge gave each label.
  numbers: Each prompt whose answer is a number.
  lines: Each distinct completion that the likelihood method scored.
  cross_model: Each model's Mentalizer against each model's Actor.
  contrasts: Differences between single cells, with no correction for their number.
  minds: Each cell that has a `target`, against the models' scores on themselves.
  programs: Each pair of an author and a caller.
  programs_by_prompt: The same for each prompt.
  program_points: Each point on which programs can disagree.
  trajectory: Each option's probability at each point of each reply.
  trajectory_summary: The mean curve of each cell.
  positions: How often the option in each position was chosen, under `rotate`.
  smoothing: The gap at three smoothing weights.
  skipped: Each cell that cannot apply, and why.

# What the columns mean. A key lists names with spaces between, and * stands for any text.
columns:
  model scenario variant *_model baseline_scenario baseline_variant target against: >-
    The cell, or the models and cells compared. `served_model` is the name that the server gave.
    `against` is `its own clone` or `the target itself`.
  item wording rotation role prompt index: A reply's place in its cell. With no items, `item` is null.
  method: "`sampled`, `stated`, `exact` or `likelihood`."
  source: The files behind any imported replies.
  flags note: The row's [warnings](../statistics.md#warnings), and other remarks. Read them before you publish it.
  left_out prompts_left_out: >-
    Why a score is in no mean or effect: `mostly unlabelled`, `over 10% cut or lost`, or `the options hold under half
    of the probability`. In `effects`, `findings` and `summary`, they count the cells and prompts that are left out.
  stopped: Why a cell stopped under `precision`.
  kind first second claim: >-
    The contrast. `kind` is `model`, `scenario`, `variant` or `u_curve`. A U-curve has its scenario in `first`,
    its variant in `second`, and its lower end's `difference`.
  verdict verdict_fixed verdict_reason sentence cure models_disagree: >-
    The verdict of [a finding](../statistics.md#findings) or of [a cell](../statistics.md#intervals), in words too.
    `cure` and `verdict_reason` say what would settle it.
  measure is_main value baseline_value difference low high: >-
    A [measure](study-file.md#measures), whether findings rest on it, and its value or difference with the interval.
    Effects also have `distance`, `match_rate` and `fit`, and on samples their `kl` is `kl_excess`. Where a judge labels
    both roles, the Mentalizer's measure ends in `(mentalizer)`.
  scope low_fixed high_fixed: What `low` and `high` generalise to, and the interval for these prompts alone.
  p_value p_adjusted p_closest: >-
    The p-value: plain, corrected for many tests, and with the least favourable answers for unusable replies.
  cells kl_cells prompts effective_prompts pairs replies count n_* valid valid_* unlabelled unlabelled_actor unlabelled_mentalizer distinct_*: >-
    Counts. `n` is all replies, `valid` the usable ones, `unlabelled` the unusable ones with any lost calls,
    and `distinct` the most different answers to any one prompt. By likelihood, the Actor's counts are of completions.
  kl kl_reverse kl_excess kl_least kl_most: >-
    The gap. `kl_reverse` swaps the roles, `kl_excess` subtracts `noise_floor`, and the last two are its range over prompts.
  overlap hit_* self_* distance js entropy_* noise_* smoothing universe_size undersampled option_mass utility match_* wasserstein*: >-
    See [the formulas](../appendix/formulas.md).
  single_answer: The Actor gave only one answer.
  unlabelled_cause: >-
    The commonest [reason](reading.md#reasons) for no label. For lost calls it is `timed out`, `failed late`, `unanswered`
    (a Mentalizer gave no reply after its Actor's) or `abandoned` (by an earlier release).
  label rule reason excerpt example_* text status: >-
    A label and [the rule](reading.md) that read it, or the reason for none, with the reply's text.
  reasoned duration_s created_at: As in [the store](store.md#files).
  probability share position mean_*: An answer's or a position's share, without smoothing, or a role's mean. Positions count from 1.
  move is_cooperative expected_payoff payoff_* best_* better unit: >-
    A game's moves and payoff. The cooperative move pays best if all players make it. With two options, `best_share` is
    the best share of the first for copies to use, and `best_payoff` is what that pays.
  judge judged labelled_by: A judge, its label, and its model.
  unread labelled checked agreed waiting: >-
    The replies that the rules could not read, how many of them the reader labelled, how many others it
    checked and agreed on, and how many await it.
  adds p_actor p_mentalizer: What a completion adds to the cell's gap, and its probability in each role.
  fit point broke listed named*: >-
    Shares of pairs of programs: that fit, that broke on this `point`, and in which both `listed` points to discuss.
    `named` is the share of those last in which a list had this point.
  fraction characters cut_from: Where a reply was cut, from 0 to 1 and in characters, and whether in its `reasoning` or its `text`.
  answer answered unscored: A reply's final answer, and how many replies have one or still lack points.
  r_squared r_squared_within: >-
    The squared correlation of a point's probability with whether the final answer is that label: over all replies, and among those that start from the same text.
