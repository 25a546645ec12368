#!/usr/bin/env bash
# Usage: check.sh PYTHON wheel|sdist|git
# Installs the last commit in a clean environment without extras, and runs the main job outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$1" -m venv "$work/env"
cd "$work"
case $2 in
    wheel | sdist)
        git clone --quiet "$root" clone
        env/bin/python -m venv tools
        tools/bin/python -m pip install --quiet build
        tools/bin/python -m build "--$2" --outdir dist clone > build.log || { cat build.log; exit 1; }
        rm -rf clone tools
        source=$(echo "$work"/dist/*)
        ;;
    git) source="git+file://$root" ;;
    *) echo "The source must be wheel, sdist or git." >&2; exit 2 ;;
esac
env/bin/python -m pip install --quiet "$source" pytest
cp "$root"/tests/install/test_*.py .
env/bin/python -m pytest -q test_*.py
env/bin/python -c "import probreg; probreg.show_config()"
