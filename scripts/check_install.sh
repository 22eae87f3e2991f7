#!/usr/bin/env bash
# Install the last commit from a wheel and from a git URL, and run it outside the clone.
# The arguments are versions of Python.
set -euo pipefail
clone=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
for version in "$@"; do
    "$("$clone/scripts/find_python.sh" "$version")" -m venv --clear venv
    venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels "git+file://$clone"
    for source in wheels/superstat-*.whl "git+file://$clone"; do
        venv/bin/pip install --quiet "$source"
        "$clone/scripts/try_installed.sh" venv
        echo "Python $version, $source: demo and fit ran."
        venv/bin/pip uninstall --quiet --yes superstat
    done
done
