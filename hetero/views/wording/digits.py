"""How many digits a number gets, so that different values never look the same."""

from hetero.views.wording.notation import Digits as Digits  # FORWARD
from hetero.views.wording.notation import digits_for as digits_for  # FORWARD
