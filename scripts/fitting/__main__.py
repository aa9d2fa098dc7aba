import argparse
import warnings
from importlib.resources import files
from pathlib import Path

from contextmode.memory.language.labels import examples
from fitting.scores import score_heads, score_tagger

parser = argparse.ArgumentParser("scripts/fit", description="Fit and score the tagger and heads.")
parser.add_argument("--score", action="store_true", help="only score what is fitted already")
parser.add_argument("--epochs", type=int, default=13)
parser.add_argument("--misses", action="store_true", help="list the tagger's held-out mistakes")
parser.add_argument(
    "--weights",
    type=Path,
    default=files("contextmode.memory.language") / "weights",
    help="the tagger's folder; by default, the package's own",
)
options = parser.parse_args()
everything = list(examples())
if not options.score:
    from fitting.training import fit_tagger

    warnings.simplefilter("ignore")  # the exporter's advice
    options.weights.mkdir(parents=True, exist_ok=True)
    fit_tagger([each for each in everything if not each.held_out], options.epochs, options.weights)
score_tagger([each for each in everything if each.held_out], options.weights, options.misses)
score_heads()
