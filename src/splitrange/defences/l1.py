"""L1 regularisation of the client half, the EMGAN paper's other defence."""

from torch import nn

from splitrange.defences.client import ClientDefence, Step
from splitrange.evidence import Evidence
from splitrange.settings.defence_options import L1Options


class L1(ClientDefence):
    Options = L1Options
    options: L1Options

    def on_gradients(self, step: Step) -> None:
        for weights, gradient in step.weights_and_gradients():
            gradient.add_(weights.sign(), alpha=self.options.l1_weight)

    def disclose(self, evidence: Evidence, half: nn.Module, lr: float) -> None:
        """The weights are public, so the penalty's gradient comes off exactly."""
        for name, weights in half.named_parameters():
            reading = evidence.gradients[name]
            reading.value = reading.value - self.options.l1_weight * weights.detach().sign() * reading.known
