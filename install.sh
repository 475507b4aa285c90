#!/usr/bin/env bash
# Builds explore, with a Python of its own, in a folder that a computer with no network can then run it from.
set -euo pipefail

fail() {
    echo "$1" >&2
    exit 1
}

[[ $# = [12] && $1 != -* ]] || fail "Usage: $0 FOLDER [EXTRAS]. Extras have commas between them, as in ray,local."
source=$(cd "$(dirname "$0")" && pwd)
folder=$1 extras=${2:-}
if [ -d "$folder/data/datasets/train" ]; then
    folder=$folder/data/outputs/explore
fi
if [ -e "$folder" ] && [ ! -f "$folder/.explore-install" ] && [ -n "$(ls -A "$folder")" ]; then
    fail "$folder holds other files. Give the task's folder, or a new one."
fi
conda=$(type -P micromamba mamba conda "${CONDA_EXE:-conda}" | head -n 1 || true)
[ -n "$conda" ] || fail "This needs conda, mamba or micromamba on PATH, to fetch Python 3.11."
mkdir -p "$folder/bin"
touch "$folder/.explore-install"

# It is built elsewhere, because conda refuses a path with a colon, and a failure must leave an earlier one whole.
build=$(mktemp -d)
trap 'rm -rf "$build" "$folder/python.new"' EXIT
"$conda" create --quiet --yes --override-channels --channel conda-forge --prefix "$build/python" python=3.11 pip
"$build/python/bin/python" -I -m pip install --quiet --disable-pip-version-check --no-warn-script-location \
    --constraint "$source/constraints.txt" "$source${extras:+[$extras]}"
rm -rf "$folder/python.new"
cp -a "$build/python" "$folder/python.new"
rm -rf "$folder/python"
mv "$folder/python.new" "$folder/python"

# Only this goes on PATH, so `python` stays the user's own. It names no full path, so the folder can move.
cat > "$folder/bin/explore" <<'END'
#!/bin/sh
python=$(dirname "$(readlink -f "$0")")/../python
export SSL_CERT_FILE="${SSL_CERT_FILE:-$python/ssl/cacert.pem}"
exec "$python/bin/python" -I -m explore "$@"
END
chmod +x "$folder/bin/explore"
# An error about a missing extra ends this line with its name.
printf '%q %q %s' "$source/install.sh" "$(cd "$folder" && pwd)" "${extras:+$extras,}" > "$folder/.explore-install"
"$folder/bin/explore" --version
printf 'On any computer that has this folder, run: PATH=$PATH:%q\n' "$(cd "$folder" && pwd)/bin"
