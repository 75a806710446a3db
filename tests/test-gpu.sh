#!/bin/bash
# gpurun-test-gpu [RANKS [SECONDS]]: tries gpurun on this machine's real GPUs, and prints a table
# for a bug report. It needs only the NVIDIA driver. The defaults are 16 ranks and 5 s a load.
# The gpurun that is tested is $GPURUN, else the one beside this script, else the one on PATH.
set -u -o pipefail
export LC_ALL=C

ranks=${1:-16} seconds=${2:-5}
if [[ ! $ranks =~ ^[1-9][0-9]{0,3}$ || ! $seconds =~ ^[1-9][0-9]{0,2}$ || $# -gt 2 ]]; then
    echo "gpurun-test-gpu: '$*' is not [RANKS [SECONDS]]; give whole numbers, such as 16 5" >&2
    exit 2
fi
beside=$(dirname "$0")/gpurun
[[ -x $beside ]] || beside=gpurun
if ! program=$(command -v "${GPURUN:-$beside}"); then
    echo "gpurun-test-gpu: ${GPURUN:-gpurun} is not found; set GPURUN to its path" >&2
    exit 2
fi
program=$(realpath "$program")
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
failures=0

# Users' and sites' settings would change what is tested.
gpurun() { GPURUN_CONFIG=/dev/null XDG_CONFIG_HOME=$work timeout --foreground -k 10 $((300 + seconds)) "$program" "$@"; }
smi() { gpurun shim -q -- nvidia-smi "$@"; }

# step TITLE COMMAND...: a row of the table. The command prints its details, and returns 77 to be skipped.
step() {
    local title=$1 result=ok details
    shift
    details=$("$@" 2>"$work/errors" </dev/null)
    case $? in
    0) ;;
    77) result=skipped ;;
    *) result=FAILED details+=" $(head -n 3 "$work/errors")" failures=$((failures + 1)) ;;
    esac
    details=${details//$'\n'/; }
    printf '| %-34s | %-7s | %s |\n' "$title" "$result" "${details//|/\\|}"
}

# field KEY: the values of one key of each GPU, from the JSON of gpurun topo.
field() { sed -n "/^  \"gpus\"/,/^  \\]/s/^      \"$1\": \"\\{0,1\\}\\([^\"]*[^\",]\\).*/\\1/p"; }
links() { sed -n '/^  "links"/,/^  \]/p' | tr -d ' \n"'; }
has_mig() { field mig_parent <"$work/live" | grep -qv null; }

# same WHAT OURS THEIRS
same() {
    [[ -n $2 && $2 == "$3" ]] && return
    echo "$1: gpurun has '${2//$'\n'/ }', nvidia-smi has '${3//$'\n'/ }'"
    return 1
}

compare_gpus() {
    gpurun topo -q --json >"$work/live" || return
    ask() { smi --query-gpu="$1" --format=csv,noheader,nounits; }
    if has_mig; then
        same 'MIG slices' "$(field uuid <"$work/live" | grep ^MIG- | sort)" "$(smi -L | grep -o 'MIG-[^)]*' | sort)" || return
    else
        same UUIDs "$(field uuid <"$work/live")" "$(ask uuid)" &&
            same 'PCI addresses' "$(field pci <"$work/live" | cut -d: -f2-)" "$(ask pci.bus_id | cut -d: -f2- | tr A-F a-f)" &&
            same 'total MiB' "$(field total_mib <"$work/live")" "$(ask memory.total)" || return
    fi
    field name <"$work/live" | uniq -c | sed 's/^ *\([0-9]*\)/\1 x/'
}

compare_links() {
    has_mig && echo 'nvidia-smi lists whole GPUs, and gpurun their slices' && return 77
    smi topo -m | gpurun topo -q --json --topology - >"$work/theirs" || return
    same links "$(links <"$work/live")" "$(links <"$work/theirs")" || return
    local ours theirs
    ours=$(field cpus <"$work/live") theirs=$(field cpus <"$work/theirs")
    # In a cpuset nvidia-smi shows only the CPUs that the job has.
    if [[ $(nproc) == "$(nproc --all)" ]]; then
        same CPUs "$ours" "$theirs" && echo "near CPUs: ${ours//null/unknown}"
    else
        echo 'near CPUs not compared, since this shell has only some CPUs'
    fi
}

# check RANKS [OPTION...]
check() {
    gpurun check -q --json --launcher local -n "$@" >"$work/check"
    local status=$?
    grep -o '"error":"[^"]*' "$work/check" | cut -c10- | sort -u | head -n 3
    ((status == 0)) || return 1
    grep -oE '"(kernel_ms|to_device_gbs|to_host_gbs)":[0-9.e+-]+' "$work/check" | awk -F: '
        { sum[$1] += $2 }
        END { n = NR / 3; printf "kernel %.3f ms, %.1f GB/s to the GPU, %.1f GB/s back\n",
              sum["\"kernel_ms\""] / n, sum["\"to_device_gbs\""] / n, sum["\"to_host_gbs\""] / n }'
}

# load NAME [OPTION...]: small kernels from every rank. Each writes PLANNED FOUND RATE to $work/NAME.
load() {
    local name=$1
    shift
    gpurun -q --launcher local -n "$ranks" "$@" "$program" --internal=small-kernels "$(mktemp -d -p "$work")" "$seconds" >"$work/$name"
}
rate() { awk '{ sum += $3 } END { printf "%.0f", sum }' "$work/$1"; }

confirm_uuids() {
    load plain || return
    # CUDA's UUIDs do not tell a slice from a GPU.
    awk -v ranks="$ranks" '
        substr($1, 5) == substr($2, 5) { right++; if (!seen[$1]++) gpus++ }
        END { printf "%d of %d ranks are on their planned GPU; GPUs used: %d\n", right, ranks, gpus; exit right != ranks }' "$work/plain"
}

has_mps() {
    gpurun shim -q -- sh -c 'command -v nvidia-cuda-mps-control' >/dev/null && return
    echo 'nvidia-cuda-mps-control is not installed'
    return 77
}
uses_a_running_daemon() { [[ -S ${CUDA_MPS_PIPE_DIRECTORY:-/tmp/nvidia-mps}/control ]]; }

start_and_stop_mps() {
    has_mps || return
    uses_a_running_daemon && echo 'a daemon runs already, which gpurun would use' && return 77
    local folder
    folder=$(gpurun -q --mps sh -c 'echo get_server_list | nvidia-cuda-mps-control >/dev/null && printenv CUDA_MPS_PIPE_DIRECTORY') || return
    if [[ -e $folder ]] || grep -qsF "CUDA_MPS_PIPE_DIRECTORY=$folder" /proc/[0-9]*/environ; then
        echo "the daemon or its folder $folder is still there"
        return 1
    fi
    echo 'it answered during the job, and is gone'
}

check_mps_clients() { has_mps && check "$ranks" --mps; }

run_report() {
    local seconds=$((seconds < 4 ? 4 : seconds)) verdict
    load reported --report="$work/report" && gpurun report -q "$work/report" >"$work/text" || return
    verdict=$(sed -n 's/^  "verdict": "\(.*\)",/\1/p' "$work/report/report.json")
    echo "$verdict; busy $(sed -n 's/^  "utilization_percent": \([^,]*\),/\1/p' "$work/report/report.json")%"
    grep -ohE '"(seconds|sampler_cpu_s|sampler_mib)":[0-9.]+' "$work"/report/nodes/*.json | awk -F: '
        NR == 1 { time = $2 } /cpu_s/ { cpu = $2 } /mib/ { printf "the sampler took %.2f s of CPU in %.1f s, and %.0f MiB\n", cpu, time, $2 }'
    grep ^missing: "$work/text"
    ! grep -qE '"id": "(gpu-unused|wrong-gpu|rank-without-gpu|too-short)"' "$work/report/report.json"
}

throughput() {
    [[ -s $work/plain ]] || return
    echo "$(rate plain) kernels/s $(uses_a_running_daemon && echo 'under the running MPS daemon' || echo 'without MPS')"
    has_mps && ! uses_a_running_daemon || return 77
    load shared --mps || return
    awk -v with="$(rate shared)" -v without="$(rate plain)" 'BEGIN { printf "%d with MPS, %.2f times as many\n", with, with / without }'
}

echo "$(gpurun --version), driver $(smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m1 '^[0-9]' || echo unknown)," \
    "$(uname -srm), $(nproc) of $(nproc --all) CPUs"
echo
printf '| %-34s | %-7s | %s |\n' Test Result Details --- --- ---
step 'topo: the GPUs of nvidia-smi' compare_gpus
if [[ ! -s $work/live ]] || ! grep -q '"uuid"' "$work/live"; then
    echo
    echo 'There is no GPU to test. gpurun doctor says:'
    gpurun doctor -q
    exit 1
fi
step 'topo: the links of nvidia-smi' compare_links
step 'check, 1 rank' check 1
step "check, $ranks ranks" check "$ranks"
step "each rank's UUID through CUDA" confirm_uuids
step 'MPS starts and stops' start_and_stop_mps
step "check, $ranks MPS clients" check_mps_clients
step 'report' run_report
step "small kernels from $ranks ranks" throughput
((failures == 0))
