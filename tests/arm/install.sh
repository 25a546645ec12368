#!/usr/bin/env bash
# Usage: install.sh DIRECTORY
# Cross-compiles probreg for aarch64 Linux, and writes DIRECTORY/python, which runs it under qemu-user.
# It needs micromamba, and Debian's qemu-user and gcc-aarch64-linux-gnu. The build tools are the host's.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$1"
cd "$1"

install_packages() {
    python -m pip install --quiet --disable-pip-version-check --target packages --upgrade --only-binary :all: \
        --platform={linux,manylinux{2014,_2_24,_2_26,_2_27,_2_28}}_aarch64 "$@"
}

if [[ ! -e .dependencies || $root/pyproject.toml -nt .dependencies ]]; then
    rm -rf interpreter packages
    micromamba create --yes --quiet --prefix "$PWD/interpreter" --platform linux-aarch64 --channel conda-forge \
        "python=$(cat "$root/.python-version")"
    install_packages --group "$root/pyproject.toml:test-core" narwhals scikit-learn
    touch .dependencies
fi

# The default processor has SVE, which OpenBLAS would select and qemu emulates slowly.
cat > python <<END
#!/bin/sh
unset OPENBLAS_CORETYPE
PYTHONPATH="$PWD/packages" exec qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "$PWD/python" \\
    -E PYTHONHOME="$PWD/interpreter" "$PWD/interpreter/bin/python3" "\$@"
END
chmod +x python

cat > cross.ini <<END
[binaries]
c = 'aarch64-linux-gnu-gcc'
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
cython = 'cython'
python = '$PWD/python'

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END
rm -rf wheel
_PYTHON_HOST_PLATFORM=linux-aarch64 python -m pip wheel --quiet --disable-pip-version-check --no-build-isolation --no-deps \
    --wheel-dir wheel -Cbuild-dir="$PWD/build" -Csetup-args=--cross-file="$PWD/cross.ini" -Csetup-args=-Dopenmp=enabled "$root"
install_packages --no-deps wheel/*.whl
