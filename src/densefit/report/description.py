"""A plan in a few lines."""

from densefit.settings.plans import Plan


def describe_recipe(plan: Plan) -> list[str]:
    shape, inputs, moves = plan.network, plan.inputs, plan.augmentation
    network = (
        f"hidden layers of {', '.join(map(str, shape.hidden))}"
        if shape.hidden
        else "no hidden layer"
    )
    if shape.activation == "custom" and not shape.hidden:
        network = "your own blocks"
    if shape.spatial_prior and shape.tiles:
        network += f"; spatial prior on {len(shape.tiles)} of them"
    network += f"; {inputs.features} features" + f" of side {inputs.side}" * (
        inputs.features == "compact"
    )
    lines = [f"Network: {network}", f"Training: {plan.driver.describe()}"]
    if (folds := plan.config.folds or 1) > 1:
        blend = ", each with a small, smooth companion" * bool(plan.config.diversify)
        lines.append(f"Folds: {folds} such networks are averaged{blend}")
    if plan.refit:
        lines.append("Refit: then again on all rows; validation figures are from before that")

    names = {
        f"shifts of {moves.shift} px": moves.shift,
        f"rotation to {moves.rotation:g}°": moves.rotation,
        f"stretching to {moves.scale:.0%}": moves.scale,
        f"bending by {moves.elastic:g} px": moves.elastic,
        "mirroring": moves.mirror,
    }
    if chosen := [name for name, is_on in names.items() if is_on]:
        lines.append(f"Augmentation: {', '.join(chosen)}; views at prediction: {plan.views}")
    return lines
