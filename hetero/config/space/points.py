"""Moved."""

from hetero.config.space.dimensions import Wanted as Wanted  # FORWARD
from hetero.config.space.dimensions import any_value as any_value  # FORWARD
from hetero.config.space.dimensions import has as has  # FORWARD
from hetero.config.space.dimensions import locate as locate  # FORWARD
from hetero.config.space.dimensions import options_with as options_with  # FORWARD
from hetero.config.space.dimensions import params_in as params_in  # FORWARD
from hetero.config.space.dimensions import params_of as params_of  # FORWARD
from hetero.config.space.dimensions import plain as plain  # FORWARD
from hetero.config.space.dimensions import tries as tries  # FORWARD
