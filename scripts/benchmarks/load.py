"""64 clients adding and building contexts on loopback: for five minutes, and with two workers."""

import asyncio
import itertools
import math
import re
import tempfile
import time
from collections import Counter

import httpx
import psutil
from servers import Chroma, Postgres

from benchmarks import data
from benchmarks.report import header, p50, p95, row

CLIENTS = 64
SOAK_SECONDS, COMPARISON_SECONDS = 300, 40
TURNS_A_SESSION = 20


def run():
    data.cache_model()
    header("Set-up", "Exchanges a second", "p50 / p95 (ms)", "Errors", "Crossed", "Notes")
    # With the default bound the caches are still filling at the end; a small one is soon reached.
    for cache_mb, turns_a_user in ("512", math.inf), ("8", TURNS_A_SESSION):
        with (
            tempfile.TemporaryDirectory() as folder,
            data.serving(folder, CONTEXTMODE_CACHE_MB=cache_mb) as url,
        ):
            outcome = _drive(url, SOAK_SECONDS, turns_a_user=turns_a_user)
        notes = f"MB resident and cached, each minute: {outcome.megabytes}"
        row(f"Embedded, cache_mb={cache_mb}", *outcome.cells, notes)
    for workers in ("1", "2"):
        with (
            Postgres(durable=True) as postgres,
            Chroma() as chroma,
            tempfile.TemporaryDirectory() as folder,
        ):
            settings = {
                "CONTEXTMODE_DATABASE_URL": postgres.new_database(),
                "CONTEXTMODE_CHROMA_URL": chroma.url,
            }
            with data.serving(folder, "--workers", workers, **settings) as url:
                _drive(url, 10, "warm")
                before = _cpu_seconds(postgres, chroma)
                outcome = _drive(url, COMPARISON_SECONDS)
                spent = _cpu_seconds(postgres, chroma) - before
                cores = ", ".join(f"{k} {v / COMPARISON_SECONDS:.2f}" for k, v in spent.items())
                row(f"Servers, {workers} worker(s)", *outcome.cells, f"cores: {cores}")


class _Outcome:
    def __init__(self, seconds):
        self.seconds, self.times, self.errors, self.crossed, self.megabytes = seconds, [], 0, 0, []

    @property
    def cells(self):
        latency = f"{p50(self.times):.0f} / {p95(self.times):.0f}"
        return round(len(self.times) / self.seconds), latency, self.errors, self.crossed


def _drive(url, seconds, name="user", turns_a_user=math.inf):
    turns = [m["content"] for history in data.rows("recall/locomo") for _, m in data.turns(history)]
    outcome, end = _Outcome(seconds), time.monotonic() + seconds

    async def converse(number):
        """Each turn carries its user's mark, so that one in another's prompt shows."""
        async with httpx.AsyncClient(
            base_url=url, timeout=60, trust_env=False, verify=False
        ) as http:
            for turn in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
                user = f"{name}{number}_{turn // turns_a_user:.0f}"
                text = f"{turns[(40 * number + turn) % len(turns)]} (mark {user})"
                path, start = f"/v1/sessions/{user}-{turn // TURNS_A_SESSION}", time.perf_counter()
                try:
                    event = {"role": "user", "content": text}
                    (
                        await http.post(f"{path}/events", json={"user": user, "events": [event]})
                    ).raise_for_status()
                    answer = await http.post(f"{path}/context", json={"max_tokens": 2000})
                    prompt = answer.raise_for_status().json()["text"]
                except httpx.HTTPError:
                    outcome.errors += 1
                    continue
                outcome.times.append(1000 * (time.perf_counter() - start))
                outcome.errors += text not in prompt
                outcome.crossed += bool(set(re.findall(r"\(mark (\w+)\)", prompt)) - {user})

    async def watch_memory():
        for _ in range(seconds // 60):
            await asyncio.sleep(60)
            resident = sum(each.memory_info().rss for each in psutil.Process().children())
            async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
                cached = (await http.get(f"{url}/healthz")).json()["cached_bytes"]
            outcome.megabytes.append((resident >> 20, cached >> 20))

    async def everything():
        await asyncio.gather(watch_memory(), *map(converse, range(CLIENTS)))

    asyncio.run(everything())
    return outcome


def _cpu_seconds(postgres, chroma):
    postmaster = psutil.Process(
        int((postgres.folder / "data" / "postmaster.pid").read_text().split()[0])
    )
    ours = [p for p in psutil.Process().children(recursive=True) if p.pid != chroma.process.pid]
    groups = {
        "contextmode": ours,
        "PostgreSQL": [postmaster, *postmaster.children()],
        "Chroma": [psutil.Process(chroma.process.pid)],
        "clients": [psutil.Process()],
    }
    return Counter(
        {name: sum(sum(p.cpu_times()[:4]) for p in each) for name, each in groups.items()}
    )
