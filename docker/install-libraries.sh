#!/bin/sh
# Install the libraries into /opt/venv: from wheels/ if it holds any, else from the package index.
set -eu
cd "$(dirname "$0")"
torch=$1 python=/opt/venv/bin/python

# The base may be an image that this script has prepared already.
{ echo "# PyTorch: $torch"; cat requirements.txt; } >wanted.txt
cmp -s wanted.txt /opt/venv/requirements.txt && exit

[ -x $python ] || python3 -m venv /opt/venv
source="" build="--reinstall-package torch --reinstall-package torchvision"
cp requirements.txt pinned.txt
if ls wheels/*.whl >/dev/null 2>&1; then
    source="--no-index --find-links wheels"
elif [ "$torch" != default ]; then
    build="$build --torch-backend $torch"
fi
if [ "$torch" = cpu ] && $python -c 'import torchvision, torch; assert not torch.version.cuda' 2>/dev/null; then
    echo "The base's own CPU build of PyTorch is kept, whatever its version."
    build=""
    sed -i -E '/^torch(vision)?==/d' pinned.txt
fi

$python -m pip install --no-cache-dir --disable-pip-version-check --target /tmp/uv $source uv
/tmp/uv/bin/uv pip install --python $python --no-cache --compile-bytecode \
    $source $build --requirements pinned.txt
rm -r /tmp/uv
cp wanted.txt /opt/venv/requirements.txt
install -d -m 1777 /party/state
useradd --uid 10001 --no-create-home --home-dir /tmp fedsift || id 10001
