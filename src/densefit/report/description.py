"""A resolved Config in a few lines."""

from densefit.settings.config import Resolved


def describe_recipe(config: Resolved) -> list[str]:
    network = (
        f"hidden layers of {', '.join(map(str, config.hidden))}"
        if config.hidden
        else "softmax regression"
    )
    if config.spatial_prior and config.tiles:
        network += f"; spatial prior on {len(config.tiles)} of them"
    network += f"; {config.features} features" + (
        f" of side {config.side}" if config.features == "compact" else ""
    )

    length = next(
        f"{value:,g} {unit}"
        for value, unit in (
            (sum(config.stages or ()), "steps"),
            (config.time, "s"),
            (config.epochs, "epochs"),
            (config.steps, "steps"),
        )
        if value
    )
    steps = (
        ""
        if config.optimiser == "lbfgs"
        else f", rate {config.learning_rate:g}, batches of {config.batch_size}"
    )
    lines = [f"Network: {network}", f"Training: {length} of {config.optimiser}{steps}"]
    if config.refit:
        lines.append("Refit: then again on all rows; validation figures are from before that")

    moves = {
        f"shifts of {config.shift} px": config.shift,
        f"rotation to {config.rotation:g}°": config.rotation,
        f"stretching to {config.scale:.0%}": config.scale,
        f"bending by {config.elastic:g} px": config.elastic,
        "mirroring": config.mirror,
    }
    if chosen := [move for move, is_on in moves.items() if is_on]:
        lines.append(f"Augmentation: {', '.join(chosen)}; views at prediction: {config.views}")
    return lines
