"""Rounding has no gradient, which would stop a search though it hides next to nothing."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

_ROUNDINGS = {"round", "floor", "ceil", "trunc", "sign"}


class StraightThroughRounding(TorchFunctionMode):
    """Within it, a rounding gives its usual value, and passes the gradient on as it came."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in _ROUNDINGS and args and isinstance(exact := args[0], Tensor):
            return output.detach() + (exact - exact.detach())
        return output
