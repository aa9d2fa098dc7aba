"""Findings for a store that cannot be opened or read."""

from pathlib import Path

from contextmode.doctor.findings import Check, Finding
from contextmode.errors import AccessError, ContextModeError, InvalidInputError, RateLimitError
from contextmode.memory.storage.folder import DATABASE_NAME

STORE = Check("store")

RESTORE = (
    f"Stop whatever uses the folder, keep a copy of it, and restore {DATABASE_NAME} from a backup. "
    "Without one, `.recover` in the sqlite3 shell saves what can still be read."
)
_DAMAGE = ("malformed", "not a database", "no such table", "no such column")
# The driver's own words are not passed on: of a mistyped URL, they can quote the password.
_SERVER_FAULTS = {
    ("authentication", "password", "role "): (
        "refused the user or the password",
        "Correct them in database_url; characters such as @ and / must be percent-encoded.",
    ),
    ('database "',): (
        "has no database of that name, or will not open it",
        "Create it with ENCODING 'UTF8', or correct the name in database_url.",
    ),
    ("relation ", "column "): (
        "lacks tables that the store should have",
        "Restore the database from a backup.",
    ),
    ("permission denied", "read-only"): (
        "does not let this user write",
        "Point database_url at the primary, as a user who owns the database.",
    ),
    ("too many", "connection slots"): (
        "has no connection left",
        "Raise its max_connections, or run fewer workers.",
    ),
    ("",): (
        "does not answer",
        "Start it, or correct the host and port in database_url; an @ in the password must be "
        "written %40.",
    ),
}
# By what the refusal says: its cause, and what to change.
_REFUSALS = {
    "is locked": (
        "locked",
        "No server answers for that process. Call engine.doctor.check() inside it, or stop it "
        "and run this again.",
    ),
    "newer release": ("newer_format", "Install the release that wrote the store, or a later one."),
    "no answer from": (
        "server_down",
        "The server that holds the folder's lock does not answer: restart it.",
    ),
    "": ("unusable", "Put that right, and run this again."),
}


def missing_store(folder: Path) -> Finding | None:
    """Asked before opening, which would create one."""
    file = folder / DATABASE_NAME
    if not file.is_file():
        return STORE.problem(
            "no_store",
            f"There is no store in {folder.absolute()}.",
            "Give --data (or CONTEXTMODE_DATA) the folder that the application opens, or set its "
            "database_url. A relative path depends on the working directory.",
        )
    if not file.stat().st_size:
        return STORE.problem("database_damaged", f"{file} is empty.", RESTORE)
    return None


def unopened(error: Exception, on_server: bool) -> Finding:
    text = str(error)
    if isinstance(error, AccessError | RateLimitError):
        fix = "Set CONTEXTMODE_KEY to a usable key; `contextmode keys create` makes one."
        return STORE.problem("no_access", sentence(text), fix)
    if isinstance(error, InvalidInputError):
        fix = "Correct it in contextmode.toml, or in its CONTEXTMODE_* variable."
        return STORE.problem("bad_setting", f"A setting is wrong: {text}.", fix)
    if isinstance(error, OSError):
        fix = "Run this as the user who owns the data folder."
        return STORE.problem("unusable", f"The folder cannot be used: {text}.", fix)
    if not isinstance(error, ContextModeError):
        message = f"Opening the store raised {type(error).__name__}."
        return STORE.problem("database_damaged", message, "Restore it from a backup.")
    if text.startswith("the database failed"):
        return database_fault(STORE, error, on_server)
    cause, fix = next(found for sign, found in _REFUSALS.items() if sign in text)
    return STORE.problem(cause, sentence(text.partition(". ")[0]), fix)


def database_fault(check: Check, error: Exception, on_server: bool) -> Finding:
    text = str(error)
    if on_server or "connection" in text:  # a server that owns the folder has its own settings
        what, fix = next(v for signs, v in _SERVER_FAULTS.items() if any(s in text for s in signs))
        return check.problem("database_down", f"PostgreSQL {what}.", fix)
    if any(sign in text for sign in _DAMAGE):
        return check.problem("database_damaged", sentence(text), RESTORE)
    fix = "See that the disk has room, that this user may write to the folder and its files, and "
    return check.problem("database_down", sentence(text), fix + "that no other program holds them.")


def sentence(text: str) -> str:
    """An error's message as a sentence. A setting's name at its start stays as it is typed."""
    names_a_field = text.partition(" ")[0].endswith(":")
    return f"{text if names_a_field else text[:1].upper() + text[1:]}".rstrip(".") + "."
