"""What the page asks for."""

from dataclasses import dataclass, fields
from typing import Any

from pycaffe_lite.errors import CaffeError


@dataclass(frozen=True)
class Order:
    """Files are named from the working folder. An empty name means the net's own data, or no file."""

    net: str = ""
    weights: str = ""
    train_data: str = ""
    test_data: str = ""
    mean: str = ""  # This and the scale are for a net with no data layer.
    scale: float = 1.0
    method: str = ""
    amount: float = 0.5  # The share of the operations, or of the weights, to remove.
    steps: int = 0
    rate: float = 0.01

    @staticmethod
    def parse(given: Any) -> "Order":
        kinds: dict[str, Any] = {
            field.name: int | float if field.type is float else field.type for field in fields(Order)
        }
        if not isinstance(given, dict) or given.keys() - kinds.keys():
            raise CaffeError("This request is not one of the page's. Reload the page.")
        for name, value in given.items():
            if not isinstance(value, kinds[name]) or not (isinstance(value, str) or 0 <= value < 2**31):
                wanted = {str: "a name", int: "a whole number from 0 up"}.get(kinds[name], "a number from 0 up")
                raise CaffeError(f"The value of '{name}' must be {wanted}.")
        order = Order(**given)
        if not order.net:
            raise CaffeError("Choose a net first.")
        return order
