#!/usr/bin/env bash
# Print the path of a Python of this version, such as 3.13: from PATH, pyenv or conda-forge.
set -euo pipefail
version=$1
own=$(cd "$(dirname "$0")/.." && pwd)/build/python$version
for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python "$own/bin/python"; do
    if "$python" -c "import sys; print(sys.executable)" 2>/dev/null; then
        exit
    fi
done
if ! command -v micromamba >/dev/null; then
    echo "Python $version is needed: put python$version on PATH, or install micromamba." >&2
    exit 1
fi
micromamba create --quiet --yes --prefix "$own" --channel conda-forge "python=$version" >&2
echo "$own/bin/python"
