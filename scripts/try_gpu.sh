#!/usr/bin/env bash
# The samplers' tests, then the race, on an NVIDIA card. Give "tests" or "race" to run only one.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
jobs=$(($(nproc) > 3 ? $(nproc) - 2 : 1))
# Naming the platform makes JAX fail, and not fall back to the CPU, where there is no GPU.
export JAX_PLATFORMS=cuda,cpu XLA_PYTHON_CLIENT_PREALLOCATE=false
"$python" -c "import jax; print(jax.devices()[0].device_kind)" || exit
status=0
if [ "${1:-tests}" = tests ]; then
  "$python" -m pytest -n "$jobs" --dist worksteal tests/test_{sample,devices,hamiltonian,kernel}.py \
    tests/test_{keep_and_thin,metropolis,modes,start,compare,joint,reference_posteriors}.py \
    tests/test_{float_limits,caching,custom_rules,states,fit_model}.py || status=1
fi
if [ "${1:-race}" = race ]; then
  "$python" -m benchmarks.race --platform cuda --jobs "$jobs" --seeds 3 \
    --samplers ours,chees,numpyro || status=1
fi
exit "$status"
