#!/bin/bash
# record-interface.sh FOLDER: writes what the gpurun on PATH offers to scripts, and one of each file
# that it stores. tests/it/releases.rs runs it on the reference node.
set -eu
mkdir -p "$1/json" "$1/claims"
out=$(realpath "$1")

for command in "" topo plan status check doctor shim report tune; do
    gpurun $command --help >help
    grep -E '^ +(-[a-zA-Z], )?--[a-z]' help | grep -oE -- ' --?[a-zA-Z][a-z-]*' | sed "s/^/gpurun $command/"
    awk -v command="$command" '/^(  -., |      )--/ { option = $1 ~ /,/ ? $2 : $1; sub(/\[.*/, "", option) }
        /^ +- [a-z]+:/ { sub(/:/, "", $2); print "gpurun " command " " option "=" $2 }' help
done | tr -s ' ' | sort -u >"$out/options"

gpurun --expose all env | grep -E '^(GPURUN|CUDA|JAX|KOKKOS|ACC|OMP|GMX)_' |
    grep -vE '^GPURUN_(PLACED|THREADS|CONFIG|STATE_DIR)=' | cut -d= -f1 | sort >"$out/variables"
gpurun --expose all printenv GPURUN_PLACED >"$out/json/placed.json"

for words in "sh -c 'exit 7'" "--bogus true" "--gpu-mem 900G true" "./node.toml" "./absent" "check" "doctor ./absent"; do
    eval "gpurun $words" >/dev/null 2>&1 && status=0 || status=$?
    echo "$words: $status"
done >"$out/statuses"

gpurun topo --save "$out/node.toml"
gpurun -q -n 2 --mpi none --report="$out/report" load spin 4
gpurun tune -q --vary A=1,2 --mps off,auto --gpu-mem 1G --repeats 2 --output tuned sh -c 'sleep 0.{gpurun:A}' >/dev/null
cp tuned/best.toml "$out"
cp tuned/results.json "$out/json/tune.json"
cp "$out/report/report.json" "$out/json"
rm "$out"/report/report.*

json() { gpurun "${@:2}" >"$out/json/$1.json"; }
json topo topo --json --topology "$out/node.toml"
json plan plan --json -n 2
json check check --json
json doctor doctor --json
json shim shim --json
json dry-run --dry-run --json --expose all true
json dry-run-launch --dry-run --json -n 2 --mpi mpich true
json status -c 1 --gpu-mem 10G sh -c "gpurun status --json; cp \$GPURUN_STATE_DIR/*.json '$out/claims/claim.json'"

# The folder that this ran in is of no interest.
sed -i "s|$out|/stored|g; s|$PWD|/job|g" "$out"/json/*
