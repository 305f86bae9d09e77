"""The output whose change is a node effect: a class's logit, or its margin."""

from typing import NamedTuple

import torch
from torch import Tensor


class Output(NamedTuple):
    """logit_k; with `margin`, less the log-sum-exp of the other logits."""

    k: int
    margin: bool

    def slope(self, logits: Tensor) -> Tensor:
        """The output's gradient [n, c] with respect to the logits."""
        slope = -self._rivals(logits).exp() if self.margin else torch.zeros_like(logits)
        slope[:, self.k] = 1
        return slope

    def fall(self, logits: Tensor, shift: Tensor) -> Tensor:
        """output(logits) − output(logits + shift), without subtracting two large numbers."""
        fall = -shift[:, self.k]
        if self.margin:
            rivals = self._rivals(logits)
            fall = fall + ((rivals + shift).logsumexp(1) - rivals.logsumexp(1))
        return fall

    def _rivals(self, logits: Tensor) -> Tensor:
        """Log-probabilities among the other classes."""
        others = logits.clone()
        others[:, self.k] = -torch.inf
        return others.log_softmax(1)
