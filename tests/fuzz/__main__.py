"""Coverage-guided fuzzing of what Siding parses: `make fuzz ARGS="--seconds 60 http_answers"`."""

import argparse
import subprocess
import sys
from pathlib import Path

import atheris

# Dates are parsed by `email`, so its branches guide the search too.
with atheris.instrument_imports(include=["siding", "email"]):
    from tests.fuzz.targets import TARGETS


def fuzz(name, directory, seconds):
    print(f"== {name}", flush=True)
    target, seeds = TARGETS[name]
    (corpus := directory / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=8192"]
    reports = [f"-artifact_prefix={corpus}-", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), *limits, *reports], target)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=f"of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=180, help="for each target")
    parser.add_argument("--directory", type=Path, default=".cache/fuzz", help="for corpora and failing input")
    options = parser.parse_args()
    if unknown := set(options.targets) - TARGETS.keys():
        parser.error(f"no such target: {', '.join(unknown)}")
    if len(options.targets) == 1:
        return fuzz(options.targets[0], options.directory, options.seconds)
    # libFuzzer ends the process that it runs in, so each target gets its own.
    command = [
        sys.executable,
        "-m",
        "tests.fuzz",
        f"--seconds={options.seconds}",
        f"--directory={options.directory}",
    ]
    failed = [name for name in options.targets if subprocess.call([*command, name])]
    sys.exit(f"failed: {', '.join(failed)}; the input is in {options.directory}" if failed else 0)


main()
