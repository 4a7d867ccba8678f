"""From a block's weighted sums to its outputs, and back, one unit at a time."""

from densefit.engines.fused import units
from densefit.engines.fused.activations import call_activation
from densefit.engines.fused.compiler import kernel
from densefit.engines.fused.units import ONE, f32
from densefit.engines.fused.workspace import LayerRecord, Workspace


@kernel
def activate(space: Workspace, layer: LayerRecord, start: int, stop: int, seed: int) -> None:
    """Apply batch normalisation, the bias, the activation and dropout, one unit at a time."""
    for unit in range(start, stop):
        row = layer.first_unit + unit
        sums = space.sums[row][: space.batch_size]
        outputs = space.outputs[row][: space.batch_size]
        gain, bias = _gain_and_bias(space, layer, unit)
        if layer.batch_norm:
            space.norm_scales[row] = units.normalise(sums, space.statistics, row)
        if layer.activation:
            call_activation(layer.activation, (sums, gain, bias, outputs, False))
        else:
            for i in range(len(sums)):
                outputs[i] = gain * sums[i] + bias
        if layer.dropout:
            units.drop(outputs, layer.dropout, seed, row)


@kernel
def activate_backward(
    space: Workspace, layer: LayerRecord, start: int, stop: int, seed: int
) -> None:
    """Backpropagate through `activate` in place, and write the bias and gain gradients."""
    for unit in range(start, stop):
        row = layer.first_unit + unit
        sums = space.sums[row][: space.batch_size]
        gradients = space.output_gradients[row][: space.batch_size]
        gain, bias = _gain_and_bias(space, layer, unit)
        if layer.dropout:
            units.drop(gradients, layer.dropout, seed, row)
        if layer.activation:
            call_activation(layer.activation, (sums, gain, bias, gradients, True))
        bias_gradient = units.total(gradients)
        space.gradient[layer.biases + unit] = bias_gradient
        if layer.batch_norm:
            space.gradient[layer.gains + unit] = units.normalise_backward(
                sums, gain * space.norm_scales[row], bias_gradient, gradients
            )


@kernel
def _gain_and_bias(space: Workspace, layer: LayerRecord, unit: int) -> tuple[f32, f32]:
    gain = space.parameters[layer.gains + unit] if layer.batch_norm else ONE
    return gain, space.parameters[layer.biases + unit]
