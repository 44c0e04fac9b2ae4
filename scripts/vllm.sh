#!/usr/bin/env bash
# Usage: vllm.sh [lint]
# Installs PyPI's vLLM for an x86 CPU into .tools, with the models that `make test-vllm` serves and SeaweedFS.
# `lint` installs only ruff and mypy.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .tools/bin
tools=$(realpath .tools)

# acceptance-tests/tests/vllm names the version and the models.
version=0.35.0
models=(HuggingFaceTB/SmolLM2-135M-Instruct sentence-transformers/all-MiniLM-L6-v2 cross-encoder/ms-marco-MiniLM-L6-v2)
prefix=$tools/vllm-$version
python=$prefix/bin/python
site=$prefix/lib/python3.12/site-packages

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# conda_create PREFIX PACKAGE...
conda_create() {
  local conda
  conda=$(type -P micromamba mamba conda | head -n 1) || true
  if [[ -z $conda ]]; then
    echo "Installing $2 needs micromamba, mamba or conda." >&2
    exit 1
  fi
  rm -rf "$1"
  "$conda" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2 </dev/null
}

# install_program PACKAGE VERSION PROGRAM, in the layout of tools.sh.
install_program() {
  if [[ ! -e $tools/$1-$2/complete ]]; then
    conda_create "$tools/$1-$2" "$1=$2"
    touch "$tools/$1-$2/complete"
  fi
  ln -sf "$tools/$1-$2/bin/$3" "$tools/bin/"
}

pip() {
  "$python" -m pip --quiet --no-cache-dir --disable-pip-version-check "$@"
}

# conda-forge's Python brings its libraries along, so it also runs in a container that has only a C library.
install_packages() {
  local gpu_only='PyNvVideoCodec|flashinfer|tilelang|nvidia-|fastsafetensors|instanttensor|quack-|tokenspeed-|humming-|torchcodec'
  conda_create "$prefix" python=3.12 pip
  pip install --no-deps "vllm==$version"
  sed -n 's/^Requires-Dist: //p' "$site/vllm-$version.dist-info/METADATA" |
    grep -vE "extra ==|^($gpu_only)" >"$work/requirements.txt"
  # PyPI's torch does not load without its CUDA libraries, so those stay.
  pip install --no-warn-conflicts --requirement "$work/requirements.txt" 'runai-model-streamer[s3]'
  pip uninstall --yes triton
}

# unpack_sources FOLDER. pip asks a source distribution for its metadata, and with `empty` vLLM's needs no compiler for that.
unpack_sources() {
  pip install --no-warn-conflicts --target "$work/build-tools" setuptools-scm setuptools-rust wheel
  PYTHONPATH=$work/build-tools VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=$version \
    pip download --no-deps --no-build-isolation --no-binary vllm --dest "$work" "vllm==$version"
  mkdir "$1"
  tar --extract --file "$work/vllm-$version.tar.gz" --directory "$1" --strip-components 2 "vllm-$version/csrc"
}

# The wheel has kernels for CUDA only. This builds the AVX2 ones that small dense models need, in about a minute. It
# leaves out oneDNN, FP8 and all head sizes but the models' 32 and 64.
build_kernels() {
  local sources=$work/csrc library=$site/vllm/_C_AVX2.abi3.so name
  local torch=(-L"$site/torch/lib" -ltorch_cpu -lc10 "-Wl,-rpath,\$ORIGIN/../torch/lib")
  unpack_sources "$sources"
  sed -i -E -e 's/^(HEAD_DIMS_32) = .*/\1 = [32, 64]/' -e 's/^(HEAD_DIMS_16|ISA_FOR_FP8) = .*/\1 = []/' \
    "$sources/cpu/generate_cpu_attn_dispatch.py"
  "$python" "$sources/cpu/generate_cpu_attn_dispatch.py" >/dev/null
  sed -i -E 's/^#if defined\(__AVX512F__\) \|\| defined\(__AVX2__\) \|\| .*\\$/#if false || \\/' "$sources/cpu/torch_bindings.cpp"

  # As one unit, torch's headers are parsed once.
  for name in activation block_table cpu_attn cpu_isa input_batch layernorm pos_encoding sampling_kernels utils torch_bindings; do
    echo "#include \"cpu/$name.cpp\""
  done >"$work/kernels.cpp"
  echo 'extern "C" void missing_kernel() { __builtin_trap(); }' >>"$work/kernels.cpp"
  g++ -c -o "$work/kernels.o" "$work/kernels.cpp" -std=c++20 -O1 -w -fPIC -fopenmp -mavx2 -mf16c -mfma \
    -DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED -DVLLM_STANDALONE_CPU_MRV2 \
    -I"$sources" -I"$prefix/include/python3.12" -I"$site/torch/include" -I"$site/torch/include/torch/csrc/api/include"

  # The bindings name every kernel. The loader tells which are missing, and a second link points those at the trap.
  g++ -shared -fopenmp -o "$library" "$work/kernels.o" "${torch[@]}"
  ldd -r "$library" 2>&1 | sed -nE 's/^undefined symbol: (_Z\w+).*/--defsym=\1=missing_kernel/p' >"$work/missing"
  g++ -shared -fopenmp -o "$library" "$work/kernels.o" "-Wl,@$work/missing" "${torch[@]}"
  # On a CPU with AVX-512, vLLM looks for one of these.
  for name in _C _C_AVX512; do ln -sf "${library##*/}" "$site/vllm/$name.abi3.so"; done

  # On x86 vLLM insists on triton-cpu, which PyPI lacks. The model runner of the other processors does without it.
  sed -i -e 's/if cls.get_cpu_architecture() == CpuArchEnum.X86 and not HAS_TRITON:/if False:/' \
    -e 's/\(return not HAS_TRITON\) and cls.get_cpu_architecture() != CpuArchEnum.X86/\1/' "$site/vllm/platforms/cpu.py"
}

# The tests run without a network, and serve these files as the hub.
download_models() {
  local model
  for model in "${models[@]}"; do
    "$prefix/bin/hf" download --quiet "$model" --local-dir "$prefix/models/$model" \
      --include '*.json' --include '*.txt' --include model.safetensors --exclude 'onnx/*' --exclude 'openvino/*' >/dev/null
    rm -rf "$prefix/models/$model/.cache"
  done
}

# once FUNCTION MESSAGE: runs a step unless an earlier run finished it.
once() {
  [[ ! -e $prefix/complete-$1 ]] || return 0
  echo "$2" >&2
  "$1"
  touch "$prefix/complete-$1"
}

if [[ ${1:-} == lint ]]; then
  install_program ruff 0.16.9 ruff
  install_program mypy 2.3.0 mypy
  exit
fi

umask 022 # the pods that read these files are not root
export PIP_ROOT_USER_ACTION=ignore
once install_packages "Installing vLLM $version into .tools, which takes several minutes"
once build_kernels 'Building its kernels for the CPU'
once download_models 'Downloading the models'
install_program seaweedfs 4.18 weed
