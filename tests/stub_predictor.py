"""A stub generator for the evaluation tests."""

from imagery import RGBN
from satzoo.artifacts.card import Card


class StubPredictor:
    """Applies `function` to the image. Its name contains HTML markup."""

    def __init__(self, function, **card_fields):
        self.function = function
        self.card = Card(name="<b>stub</b>", method="-", bands=RGBN, halo=16, stride=1, **card_fields)

    def __call__(self, **inputs):
        return {"generated": self.function(inputs["image"])}
