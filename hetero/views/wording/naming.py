"""What the names that people give their keys and metrics tell of them."""

from hetero.views.wording.names import direction_of as direction_of  # FORWARD
from hetero.views.wording.names import may_be_a_fraction as may_be_a_fraction  # FORWARD
from hetero.views.wording.names import names_a_data_set as names_a_data_set  # FORWARD
from hetero.views.wording.names import names_a_seed as names_a_seed  # FORWARD
