#!/bin/bash
# gpurun-test-gpu [RANKS [SECONDS]]: tries gpurun on this machine's real GPUs, and prints a table
# for a bug report. It needs only NVIDIA's driver, or ROCm, or Level Zero. The defaults are 16 ranks
# and 5 s per load. On NVIDIA's GPUs, MPS is also tried with three times as many ranks, as far as
# one GPU takes them.
# The gpurun that is tested is $GPURUN, else the one beside this script, else the one on PATH.
set -u -o pipefail
export LC_ALL=C

if [[ ${1:-} == --help || ${1:-} == -h ]]; then
    sed -n '2,/^set /s/^# //p' "$0"
    exit
fi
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
query() { smi --query-gpu="$1" --format=csv,noheader,nounits; }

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

# same WHAT OURS THEIRS: compares with what the vendor's $tool says.
same() {
    [[ -n $2 && $2 == "$3" ]] && return
    echo "$1: gpurun has '${2//$'\n'/ }', $tool has '${3//$'\n'/ }'"
    return 1
}

# is_installed PROGRAM
is_installed() {
    { sh -c "command -v $1" || gpurun shim -q -- sh -c "command -v $1"; } &>/dev/null && return
    echo "$1 is not installed"
    return 77
}

compare_gpus() {
    is_installed nvidia-smi || return
    # gpurun lists GPUs in PCI order, and nvidia-smi need not.
    ask() { paste <(query pci.bus_id) <(query "$1") | sort | cut -f2; }
    if has_mig; then
        same 'MIG slices' "$(field uuid <"$work/live" | grep ^MIG- | sort)" "$(smi -L | grep -o 'MIG-[^)]*' | sort)" || return
    else
        same UUIDs "$(field uuid <"$work/live")" "$(ask uuid)" &&
            same 'PCI addresses' "$(field pci <"$work/live" | cut -d: -f2-)" "$(ask pci.bus_id | cut -d: -f2- | tr A-F a-f)" &&
            same 'total MiB' "$(field total_mib <"$work/live")" "$(ask memory.total)" || return
    fi
    models
}
models() { field name <"$work/live" | uniq -c | sed 's/^ *\([0-9]*\)/\1 x/'; }

# The vendors' tools number partitions and tiles in ways of their own, so cards are compared.
compare_cards() {
    is_installed "$tool" || return
    local listing=(rocm-smi --showbus)
    [[ $vendor == intel ]] && listing=(xpu-smi discovery)
    cards() { grep -oiE '[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.' | tr A-F a-f | sort -u; }
    same cards "$(field pci <"$work/live" | cards)" "$("${listing[@]}" | cards)" && models
}

compare_amd_links() {
    is_installed rocm-smi || return
    rocm-smi --showtopo | gpurun topo -q --json --topology - >"$work/theirs" || return
    fabric() { links | sed -E 's/PIX|PXB|PHB|NODE|SYS|null/PCIe/g'; }
    same links "$(fabric <"$work/live")" "$(fabric <"$work/theirs")" || return
    echo "near CPUs: $(field cpus <"$work/live" | sed s/null/unknown/ | uniq)"
}

# The doctor starts the runtime, and compares its number of devices with gpurun's.
count_devices() {
    gpurun doctor -q >"$work/doctor" || { grep -A1 ^fault: "$work/doctor"; return 1; }
    echo "free memory is known for $(field free_mib <"$work/live" | grep -c '^[0-9]') of $(field index <"$work/live" | wc -l) GPUs"
}

# Each rank has one GPU, and the test confirms its address.
check_every_gpu() { check "$(field index <"$work/live" | wc -l)" --gpu-ids "$(field index <"$work/live" | paste -sd,)"; }

report_figures() {
    gpurun -q --check --report="$work/report" sleep "$((seconds < 4 ? 4 : seconds))" &&
        gpurun report -q "$work/report" >"$work/text" || return
    grep ^missing: "$work/text" || echo 'nothing is missing'
}

compare_links() {
    is_installed nvidia-smi || return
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

# milliseconds COMMAND...: the median time of five runs.
milliseconds() {
    local start
    for _ in 1 2 3 4 5; do
        start=$(date +%s%N)
        "$@" >/dev/null || return
        echo $((($(date +%s%N) - start) / 1000000))
    done | sort -n | sed -n 3p
}

start_costs() {
    local launch test
    launch=$(milliseconds gpurun -q true) && test=$(milliseconds gpurun -q --check true) || return
    echo "$launch ms for a launch, $test ms with --check"
    [[ $vendor != nvidia ]] || echo "persistence mode: $(query persistence_mode | sort -u | paste -sd/)"
}

nvml_footprint() {
    gpurun shim -q -- "$program" --internal=nvml-footprint || return
    local ours theirs
    ours=$(gpurun -q ls /proc/self/fd) && theirs=$(ls /proc/self/fd) || return
    [[ $ours == "$theirs" ]] && echo 'the program inherits none of them' && return
    echo "the program has descriptors ${ours//$'\n'/ }, and without gpurun ${theirs//$'\n'/ }"
    return 1
}

# load NAME [OPTION...]: small kernels from every rank. Each writes PLANNED FOUND RATE to $work/NAME.
load() {
    local name=$1
    shift
    gpurun -q --launcher local -n "$ranks" "$@" "$program" --internal=small-kernels "$(mktemp -d -p "$work")" "$seconds" >"$work/$name"
}
rate() { awk '{ sum += $3 } END { printf "%.0f", sum }' "$work/$1"; }
gain() { awk -v without="$(rate "$1")" -v with="$(rate "$2")" 'BEGIN { printf "%d with MPS, %.2f times as many\n", with, with / without }'; }

confirm_uuids() {
    load plain || return
    # CUDA's UUIDs do not tell a slice from a GPU.
    awk -v ranks="$ranks" '
        substr($1, 5) == substr($2, 5) { right++; if (!seen[$1]++) gpus++ }
        END { printf "%d of %d ranks are on their planned GPU; GPUs used: %d\n", right, ranks, gpus; exit right != ranks }' "$work/plain"
}

has_mps() { is_installed nvidia-cuda-mps-control; }
uses_a_running_daemon() { [[ -S ${CUDA_MPS_PIPE_DIRECTORY:-/tmp/nvidia-mps}/control ]]; }
can_start_mps() {
    has_mps || return
    uses_a_running_daemon || return 0
    echo 'a daemon runs already, which gpurun would use'
    return 77
}

start_and_stop_mps() {
    can_start_mps || return
    local folder
    folder=$(gpurun -q --mps sh -c 'echo get_server_list | nvidia-cuda-mps-control >/dev/null && printenv CUDA_MPS_PIPE_DIRECTORY') || return
    if [[ -e $folder ]] || grep -qsF "CUDA_MPS_PIPE_DIRECTORY=$folder" /proc/[0-9]*/environ; then
        echo "the daemon or its folder $folder is still there"
        return 1
    fi
    echo 'it answered during the job, and is gone'
}

check_mps_clients() { has_mps && check "$ranks" --mps; }

# Three times the ranks, as far as MPS and the memory of the freest GPU take them.
crowd() {
    local free count=$((ranks * 3 > 48 ? 48 : ranks * 3))
    free=$(field free_mib <"$work/live" | sort -n | tail -n 1)
    [[ $free =~ ^[0-9]+$ ]] && ((count > free / 1000)) && count=$((free < 1000 ? 1 : free / 1000))
    while ((count > 1)) && ! gpurun plan -q -n "$count" --mps --gpu-ids "$(freest)" &>/dev/null; do count=$((count - 1)); done
    echo "$count"
}
freest() { gpurun -q printenv GPURUN_GPU_UUID; }

crowded_throughput() {
    can_start_mps || return
    local gpu ranks=$ranks
    ranks=$(crowd) && gpu=$(freest) || return
    load crowd --gpu-ids "$gpu" && load shared-crowd --gpu-ids "$gpu" --mps || return
    echo "$ranks ranks: $(rate crowd) kernels/s without MPS"
    gain crowd shared-crowd
}

# gpurun raises the server's limit as far as the hard one, so this lowers that too.
few_descriptors() {
    can_start_mps || return
    local count gpu
    gpu=$(freest) || return
    check 1 --mps --gpu-ids "$gpu" >/dev/null || return
    ulimit -n 1024 || return 77
    for count in 1 "$ranks" "$(crowd)"; do
        check "$count" --mps --gpu-ids "$gpu" &>/dev/null && continue
        echo "one GPU: fails with $count clients"
        count=
        break
    done
    [[ -z $count ]] || echo "one GPU: works with $count clients"
    count=$(field uuid <"$work/live" | wc -l)
    ((count > 1)) || return 0
    echo "$count GPUs: $(check "$count" --mps &>/dev/null && echo works || echo fails)"
}

mps_pids() {
    has_mps || return
    local seconds=$((seconds < 2 ? 2 : seconds)) listed
    load clients --mps --report="$work/mps-report" || return
    listed=$(grep -ohE '"owner":"rank","rank":[0-9]+' "$work"/mps-report/nodes/*.json | sort -u | wc -l)
    echo "NVML lists $listed of $ranks clients under their own pids"
    grep -q mps-server "$work"/mps-report/nodes/*.json && echo 'it lists the server too'
    return 0
}

mps_memory_limit() {
    can_start_mps || return
    local under over by_number gpus
    under=$(gpurun -q --mps --mps-mem 1G "$program" --internal=allocate 64M) &&
        over=$(gpurun -q --mps --mps-mem 1G "$program" --internal=allocate 1200M) || return
    echo "under --mps-mem 1G, 64M is $under and 1200M is $over"
    [[ $under == allocated && $over == refused ]] || return
    gpus=$(field uuid <"$work/live" | grep -m2 ^GPU- | paste -sd,)
    [[ $gpus == *,* ]] || { echo 'whose list a number counts in needs two GPUs'; return 0; }
    # Each rank's GPU is its own device 0, and only one of them is the server's.
    by_number=$(CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=1024MB gpurun -q --launcher local -n 2 --mps --gpu-ids "$gpus" \
        "$program" --internal=allocate 1200M | grep -c refused)
    echo "a number counts in the list of the $( ((by_number == 2)) && echo client || echo server)"
}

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
    gain plain shared
}

gpurun topo -q --json >"$work/live"
vendor=$(field vendor <"$work/live" | head -n 1)
case $vendor in
amd) tool=rocm-smi driver=amdgpu ;;
intel) tool=xpu-smi driver=Intel ;;
*) tool=nvidia-smi driver=$(smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m1 '^[0-9]') ;;
esac
echo "$(gpurun --version), driver ${driver:-unknown}, $(uname -srm), $(nproc) of $(nproc --all) CPUs"
echo
if [[ -z $vendor ]]; then
    echo 'There is no GPU to test. gpurun doctor says:'
    gpurun doctor -q
    exit 1
fi
printf '| %-34s | %-7s | %s |\n' Test Result Details --- --- ---
if [[ $vendor != nvidia ]]; then
    step "topo: the cards of $tool" compare_cards
    [[ $vendor == amd ]] && step 'topo: the links of rocm-smi' compare_amd_links
    step "the runtime's devices" count_devices
    step 'check, 1 rank' check 1
    step 'the time to start' start_costs
    step 'check, every GPU' check_every_gpu
    step "check, $ranks ranks" check "$ranks"
    step "a report's figures" report_figures
    exit $((failures > 0))
fi
step 'topo: the GPUs of nvidia-smi' compare_gpus
step 'topo: the links of nvidia-smi' compare_links
step 'check, 1 rank' check 1
step 'the time to start' start_costs
step 'what NVML leaves in a process' nvml_footprint
step "check, $ranks ranks" check "$ranks"
step "each rank's UUID through CUDA" confirm_uuids
step 'MPS starts and stops' start_and_stop_mps
step "check, $ranks MPS clients" check_mps_clients
step 'MPS clients in NVML' mps_pids
step "MPS's memory limit" mps_memory_limit
step 'MPS with 1024 descriptors' few_descriptors
step 'report' run_report
step "small kernels from $ranks ranks" throughput
step 'small kernels, one crowded GPU' crowded_throughput
((failures == 0))
