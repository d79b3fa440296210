"""Simulates the desk's Proof, Verifier and escalation on recorded SWE-bench Verified outcomes.

--data names the directory of swebench_outcomes.csv, with the columns run, model, instance_id, resolved, cost_usd and
api_calls. A full run also redraws docs/img/escalation.png. `MEASURED_RATES` holds the rates that the docs report.
"""

from copy import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np
lazy from matplotlib.figure import Figure as Plot

from benchmarks.escalation_model import (
    ASSUMED_TOKENS_PER_RECORDED_CALL,
    UNLIMITED,
    Policy,
    Rates,
    get_verifier_runs,
    read_outcomes,
    simulate_chains,
)
from benchmarks.figures import IMAGE_DIRECTORY, Figure, run_benchmark
from frontdesk.core.settings import BudgetSettings
from frontdesk.core.usage import RouteStatistics
from frontdesk.models.ranking import recommend_escalation_chain

MEASURED_RATES = Rates(existing_catch=0.17, catch=26 / 40, false_block=5 / 40, steps=2.5, tokens=9_000)
RATES_SOURCE = "The Verifier's rates are [those measured](#verifier) with a strong model."
OUTCOMES_FILE_NAME = "swebench_outcomes.csv"
MAX_CHAIN_LENGTH = 3
SPLIT_COUNT = 200
TARGET_SOLVE_RATE = 0.8
TARGET_COST_FRACTION = 0.5
# The maximum cost of a chain on the training half, as a fraction of the best single model's cost.
COST_CAPS = (0.15, 0.2, 0.25, 0.33, 0.4, TARGET_COST_FRACTION, 0.6, 0.8, 1.0)
# A strong model had the measured rates, so a much weaker one may not play the Verifier.
MIN_RELATIVE_VERIFIER_SOLVE_RATE = 0.95


class Scores(NamedTuple):
    """The results of the chain that each split selected, as arrays indexed by split."""

    training_solved: np.ndarray
    solved: np.ndarray
    cost: np.ndarray


def build_training_masks(task_count, split_count):
    """Return a mask indexed by task and split, with 1 for the training half, on which a chain is selected."""
    rng = np.random.default_rng(0)
    return np.stack([rng.permutation(task_count) < task_count // 2 for _ in range(split_count)], axis=1).astype(
        np.float32
    )


def _compute_masked_mean(values, mask):
    return values @ mask / mask.sum(0)


def score_held_out(outcomes, rates, policy, training_masks, caps=(TARGET_COST_FRACTION,)):
    """For each cost cap and split, select the best chain on the training half and score it on the held-out half."""
    columns = np.arange(training_masks.shape[1])
    model_solve_rates = _compute_masked_mean(outcomes.solved, training_masks)
    best_model_cost = _compute_masked_mean(outcomes.cost[outcomes.best_run], training_masks)
    can_verify = model_solve_rates >= MIN_RELATIVE_VERIFIER_SOLVE_RATE * model_solve_rates.max(0)
    can_verify |= not rates.steps or policy.verifier_run is not None
    best = {cap: np.full((3, len(columns)), -np.inf) for cap in caps}
    for length in range(1, min(MAX_CHAIN_LENGTH, len(outcomes.models)) + 1):
        chains = np.array(list(permutations(range(len(outcomes.models)), length)))
        chains = chains[can_verify.any(1)[get_verifier_runs(chains, policy)]]
        for chunk in np.array_split(chains, len(chains) // 500 + 1):
            solved, cost = simulate_chains(outcomes, chunk, rates, policy)
            training_solved = _compute_masked_mean(solved, training_masks)
            training_cost = _compute_masked_mean(cost, training_masks)
            held_out_solved = _compute_masked_mean(solved, 1 - training_masks)
            held_out_cost = _compute_masked_mean(cost, 1 - training_masks)
            is_allowed = can_verify[get_verifier_runs(chunk, policy)]
            for cap in caps:
                # If no chain is under the cap, the cheapest is selected.
                objective = np.where(training_cost <= cap * best_model_cost, training_solved, -training_cost)
                objective[~is_allowed] = -np.inf
                best_indexes = objective.argmax(0), columns
                scores = np.stack([objective[best_indexes], held_out_solved[best_indexes], held_out_cost[best_indexes]])
                best[cap] = np.where(scores[0] > best[cap][0], scores, best[cap])
    return {cap: Scores(*scores) for cap, scores in best.items()}


def score_recommended_chain(outcomes, rates, policy, training_masks):
    """Score the chain that `models ranking` would recommend if it knew each model's results on the training half."""
    single_model_results = simulate_chains(
        outcomes, np.arange(len(outcomes.models))[:, None], replace(rates, steps=0, tokens=0), policy
    )
    scores = []
    for mask in training_masks.T:
        records = [
            RouteStatistics(str(run), int(mask.sum()), round(solved @ mask), float(cost @ mask))
            for run, (solved, cost) in enumerate(zip(*single_model_results, strict=True))
        ]
        chain = np.array([[int(run) for run in recommend_escalation_chain(records)]])
        scores.append(
            [_compute_masked_mean(values[0], 1 - mask) for values in simulate_chains(outcomes, chain, rates, policy)]
        )
    return np.array(scores).T


def measure_figures(options):
    if options.data_directory is None:
        return []
    outcomes = read_outcomes(options.data_directory / OUTCOMES_FILE_NAME)
    if options.quick:
        outcomes = outcomes.select_strongest(10)
    training_masks = build_training_masks(outcomes.solved.shape[1], 10 if options.quick else SPLIT_COUNT)
    rates, policy = MEASURED_RATES, Policy()
    variants = {
        "Default": (rates, policy),
        "No Verifier": (Rates(rates.existing_catch, 0, 0, steps=0), policy),
        "The best model as Verifier": (rates, replace(policy, verifier_run=outcomes.best_run)),
        "No false blocks": (replace(rates, false_block=0), policy),
        "Only the last candidate kept": (rates, replace(policy, keeps_candidates=False)),
        "`max_steps = 400`": (rates, replace(policy, limits=BudgetSettings(max_steps=400).limits)),
        "No budget": (rates, replace(policy, limits=UNLIMITED)),
    }
    curves = {name: score_held_out(outcomes, *variant, training_masks, COST_CAPS) for name, variant in variants.items()}
    if not options.quick:
        draw_plot(outcomes, dict(list(curves.items())[:4]), IMAGE_DIRECTORY / "escalation.png")
    return build_figures(outcomes, curves, training_masks)


def describe_method(outcomes, curves, training_masks):
    rates, default = MEASURED_RATES, curves["Default"][TARGET_COST_FRACTION]
    split_count = training_masks.shape[1]
    token_note = (
        f", or {rates.tokens:,.0f} tokens at an assumed {ASSUMED_TOKENS_PER_RECORDED_CALL:,} a recorded call if more"
        if rates.tokens
        else ""
    )
    return (
        f"A simulation on {len(outcomes.models)} recorded runs of {len(training_masks)} SWE-bench Verified tasks, under"
        f" the default budget. A chain of up to {MAX_CHAIN_LENGTH} escalation levels, at no more than half the best"
        f" model's cost, is chosen on half of the tasks and scored on the other half. Figures are the mean of"
        f" {split_count} splits, with a standard deviation of {default.solved.std() * 100:.1f} points between them."
        f" Cost percentages are of the best"
        f" model's cost.\n\nExisting tests catch {rates.existing_catch:.0%} of wrong patches. The Verifier blocks"
        f" {rates.catch:.0%} of the rest and {rates.false_block:.0%} of right patches."
        f" A verification costs {rates.steps:g} mean recorded calls of its Route{token_note}. That"
        f" Route is the first escalation level, and must solve {MIN_RELATIVE_VERIFIER_SOLVE_RATE:.0%} as many training"
        f" tasks as the best model. {RATES_SOURCE}"
    )


def build_figures(outcomes, curves, training_masks):
    best_model_cost = outcomes.cost[outcomes.best_run].mean()
    method = describe_method(outcomes, curves, training_masks)

    def build_figure(name, solved, cost, *, has_target=False):
        value = f"{solved.mean():.1%} solved, ${cost.mean():.3f} a task ({cost.mean() / best_model_cost:.0%})"
        is_met = bool(solved.mean() >= TARGET_SOLVE_RATE and cost.mean() <= TARGET_COST_FRACTION * best_model_cost)
        target_fields = {"target": "80% at half the cost", "is_met": is_met} if has_target else {}
        return Figure(name, value, method, **target_fields)

    def build_single_model_figure(name, run):
        return build_figure(f"{name}, {outcomes.get_model_name(run)}", outcomes.solved[run], outcomes.cost[run])

    return [
        build_single_model_figure("Best model", outcomes.best_run),
        build_single_model_figure("Best cheap model", outcomes.best_cheap_run),
        *(
            build_figure(
                f"Escalation: {name}",
                *curve[TARGET_COST_FRACTION][1:],
                has_target=name in ("Default", "`max_steps = 400`"),
            )
            for name, curve in curves.items()
        ),
        build_figure(
            "Escalation: Chain from `models ranking`",
            *score_recommended_chain(outcomes, MEASURED_RATES, Policy(), training_masks),
        ),
    ]


def draw_plot(outcomes, curves, file):
    plot = Plot(figsize=(10, 5.6), layout="constrained")
    overview_axes, detail_axes = plot.subplots(1, 2, width_ratios=(2, 3))
    for axes in (overview_axes, detail_axes):
        _draw_curves(axes, outcomes, curves)
    overview_axes.set(title="All runs", ylabel="Solved (%)")
    detail_axes.set(title="The top, enlarged", xlim=(0.04, 1.1), ylim=(70, 85))
    for run in (outcomes.best_run, outcomes.best_cheap_run):
        point = outcomes.cost[run].mean(), outcomes.solved[run].mean() * 100
        detail_axes.scatter(*point, s=36, color="black", zorder=3)
        detail_axes.annotate(
            outcomes.get_model_name(run), point, (-7, 0), textcoords="offset points", ha="right", fontsize=8
        )
    plot.suptitle("Simulation: escalation on SWE-bench Verified, scored on held-out tasks")
    plot.legend(
        *detail_axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, fontsize=9, frameon=False
    )
    plot.savefig(file, dpi=110)


def _draw_curves(axes, outcomes, curves):
    cost, solved = outcomes.cost.mean(1), outcomes.solved.mean(1) * 100
    axes.scatter(cost, solved, s=16, color="0.6", label="single models, as recorded")
    for name, curve in curves.items():
        points = np.array([(scores.cost.mean(), scores.solved.mean() * 100) for scores in curve.values()])
        axes.plot(*points.T, "-" if name == "Default" else "--", marker=".", label=name)
    target_cost = TARGET_COST_FRACTION * cost[outcomes.best_run]
    axes.axvline(target_cost, color="0.4", linewidth=0.8, linestyle=":", label="half the best model's cost")
    axes.set(xscale="log", xlabel="US dollars per task")
    axes.set_xticks([0.03, 0.1, 0.3, 1], ["0.03", "0.10", "0.30", "1.00"])
    axes.grid(alpha=0.2)


if __name__ == "__main__":
    run_benchmark(measure_figures)
