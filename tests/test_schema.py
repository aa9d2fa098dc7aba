"""Requests generated from the OpenAPI schema, valid and not, never break the server."""

import subprocess
import sys
from pathlib import Path

from support import serving, variables


def test_no_generated_request_gets_a_server_error(tmp_path, setup, model):
    model.reply = lambda _: "Hello."
    settings = variables(setup | {"upstream_url": model.url})
    with serving(tmp_path / "data", **settings) as (_, http):
        options = "--checks not_a_server_error --mode all --phases examples,fuzzing --seed 1"
        options += " --max-examples 8 --generation-database none --suppress-health-check all"
        options += " --exclude-path /v1/settle"  # takes no input, and would wait for purges
        program = Path(sys.executable).with_name("schemathesis")
        command = [program, "run", f"{http.base_url}/schema/openapi.json", *options.split()]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-6000:]
