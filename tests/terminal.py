"""Runs the manual's shell examples. Commands run in this process, which saves seconds on each."""

import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from support import serving
from typer.main import get_command
from typer.testing import CliRunner

from contextmode.cli import app

SERVER = "localhost:8000"
# They install software or run the tests.
_NOT_RUN = ("pip", "docker", "scripts/test", "scripts/bench")


def parse(arguments):
    """Raises unless the command and its options exist."""
    command = get_command(app)
    context = command.make_context("contextmode", list(arguments))
    name, command, rest = command.resolve_command(context, list(arguments))
    command.make_context(name, rest, parent=context)


class Terminal(ExitStack):
    """`addresses` maps each address in the examples to a function that gives the test's own."""

    def __init__(self, addresses):
        super().__init__()
        self._addresses = addresses
        self._server = None

    def localised(self, text):
        """With the test's own addresses. A URL that has no stand-in is an error."""

        def local(match):
            if match[0].endswith(SERVER):
                return self._server or self._serve([])
            return self._addresses[match[0]]()

        return re.sub(rf"(?:http://)?{SERVER}|\w+://[^\s\"']+", local, text)

    def run(self, block):
        """Variables last to the end of the block, and a server to the end of the page."""
        with mock.patch.dict(os.environ):
            for line in re.sub(r"\\\n| +# .*", "", block).splitlines():
                if line.strip() and not line.startswith(_NOT_RUN):
                    self._line(self.localised(line))

    def _line(self, line):
        if assignment := re.match(r"(\w+)=\$\((.*?)\)", line):
            os.environ[assignment[1]] = self._line(assignment[2]).strip()
            return ""
        words = shlex.split(line.removeprefix("export "))
        while words and re.match(r"\w+=", words[0]):
            os.environ.update([words.pop(0).split("=", 1)])
        match words:
            case []:
                return ""
            case ["contextmode" | "scripts/run", *arguments, ">", file]:
                return Path(file).write_text(self._contextmode(arguments))
            case ["contextmode" | "scripts/run", *arguments]:
                return self._contextmode(arguments)
        strict = 'curl() { command curl --silent --fail-with-body --noproxy "*" "$@"; }; '
        done = subprocess.run(["bash", "-ec", strict + line], capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _contextmode(self, arguments):
        if {"--workers", "--host", "--serve"} & set(arguments):
            return parse(arguments)  # slow to start, and run by test_scale_out and test_inspector
        if arguments[0] == "serve":
            return self._serve(arguments[1:])
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{arguments}\n{result.output}"
        assert "Nothing found" not in result.stderr, arguments
        return result.stdout

    def _serve(self, options):
        _, http = self.enter_context(serving("contextmode-data", *options))
        self._server = str(http.base_url)
        return self._server
