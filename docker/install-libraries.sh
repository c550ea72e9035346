#!/bin/sh
# Install the libraries into /opt/venv: from wheels/ if it holds any, else from the package index.
set -eu
cd "$(dirname "$0")"

# The base may be an image that this script has prepared already.
cmp -s requirements.txt /opt/venv/requirements.txt && exit

if ls wheels/*.whl >/dev/null 2>&1; then
    source="--no-index --find-links wheels" backend=""
elif [ "$1" = default ]; then
    source="" backend=""
else
    source="" backend="--torch-backend $1"
fi
python3 -m venv /opt/venv
/opt/venv/bin/pip install --no-cache-dir --disable-pip-version-check $source uv
/opt/venv/bin/uv pip install --python /opt/venv/bin/python --no-cache --compile-bytecode \
    $source $backend --requirements requirements.txt
cp requirements.txt /opt/venv/
install -d -m 1777 /party/state
useradd --uid 10001 --no-create-home --home-dir /tmp fedsift || id 10001
