"""Sizes well above real use. Past them a mistake is likelier than a need, and memory would run out first."""

ACTIONS = 10_000
CATALOGUE_ITEMS = 1_000_000
CANDIDATES_IN_A_ROW = 100_000
FEATURE_WIDTH = 20_000
HISTORY_STEPS = 100
LOOKAHEAD = 256
LABELS = 1_000_000
CONFIG_BYTES = 1_000_000

MEMORY = 2**30  # unless data.memory_limit says otherwise
LIST_ENTRIES = 256  # that are read of a list that is stored as indices
