"""Diagnosis: `engine.doctor`."""

from contextmode.doctor.findings import Diagnosis, DoctorRequest
from contextmode.memory.store import Store
from contextmode.policies import Policies
from contextmode.settings import Settings


class Doctor:
    def __init__(self, store: Store, policies: Policies, settings: Settings) -> None:
        self._store = store
        self._policies = policies
        self._settings = settings

    def check(
        self,
        *,
        session: str | None = None,
        user: str | None = None,
        expect: str | None = None,
        input: str | None = None,
        max_tokens: int | None = None,
        policy: str | None = None,
        wait_seconds: float = 0,
    ) -> Diagnosis:
        """Check the installation, and a session or user if one is named. Nothing is stored.

        With `expect`, also tell why that text is not in the prompt for `input`. Embedding and
        extraction that are under way get `wait_seconds` to finish first.
        """
        from contextmode.doctor.examination import examine  # few programs ever need the checks

        asked = DoctorRequest.of(
            session=session,
            user=user,
            expect=expect,
            input=input,
            max_tokens=max_tokens,
            policy=policy,
            wait_seconds=wait_seconds,
        )
        return Diagnosis.of(examine(self._store, self._policies, self._settings, asked))
