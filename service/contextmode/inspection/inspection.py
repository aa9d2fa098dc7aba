"""What the inspector shows: `engine.inspection`."""

from contextmode.memory.store import Store
from contextmode.policies import Policies
from contextmode.settings import Settings


class Inspection:
    def __init__(self, store: Store, policies: Policies, settings: Settings) -> None:
        self._store = store
        self._policies = policies
        self._settings = settings
