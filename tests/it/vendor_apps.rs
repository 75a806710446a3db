//! AMD's and Intel's own software judges gpurun's lists, masks and kernels. No GPU is involved:
//! AMD's runs on captures of real nodes' `/sys`, and Intel's driver simulates its cards.
//!
//! `make test-apps` installs that software and runs these tests.

use std::collections::BTreeSet;
use std::path::Path;

use crate::support::*;

const MI210: &str = "kfd-mi210x8.tar.gz";
const MI300X: &str = "kfd-mi300x-cpx.tar.gz";

/// Builds one of `tests/programs` against a library of the conda environment at `prefix`.
fn built_with(source: &str, prefix: &Path, library: &str) -> String {
    let prefix = prefix.display();
    let options = format!(
        "cc -Wall -Wextra -Werror -I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib,--allow-shlib-undefined -l{library}"
    );
    compiled(source, &source.replace('.', "-"), &options.split(' ').collect::<Vec<_>>())
}

/// Puts the package with the library of this build in the test's folder.
fn install_python_package(node: &TreeNode) {
    let (package, library) =
        (repo("src/api/python/gpurun"), Path::new(GPURUN).with_file_name("deps/libgpurun.so"));
    node.sh(&format!("cp -r {package:?} . && cp {library:?} gpurun/libgpurun.so.1")).ok();
}

/// A captured node with the real HIP, and `devices` on its `PATH`.
fn amd_node(archive: &str) -> Option<TreeNode> {
    let (hip, partitions) = (app("hip")?, if archive == MI300X { 8 } else { 1 });
    root()?;
    let mut node =
        TreeNode::captured_amd(&corpus()?.join("sysfs").join(archive), partitions).with_kfd();
    node.sh(&format!("cp {} bin/devices", built_with("hip_devices.c", &hip, "amdhip64"))).ok();
    node.setup += &format!("export ROCM_PATH={hip:?}\n");
    Some(node)
}

/// Each GPU's address as HIP writes it, with a partition's number as the function.
fn addresses(node: &TreeNode) -> Vec<String> {
    let (cards, parts) = (node.field("pci"), node.field("part").replace("null", "0"));
    cards
        .split(' ')
        .zip(parts.split(' '))
        .map(|(card, part)| format!("{}{part}", &card[..11]))
        .collect()
}

/// Starts one rank for each GPU, sees that HIP shows each just its planned one, and returns those.
#[track_caller]
fn placed_under(node: &TreeNode, variables: &str) -> BTreeSet<String> {
    let output = node.run(&format!(
        "{variables} gpurun -q --ranks-per-gpu 1 --launcher local sh -c 'echo $GPURUN_GPU $(devices)'"
    ));
    if output.stderr.contains("no GPU") {
        return BTreeSet::new();
    }
    let (output, all) = (output.ok(), addresses(node));
    let check = |line: &&str| {
        let words: Vec<&str> = line.split(' ').collect();
        let planned = all[words[0].parse::<usize>().unwrap()].as_str();
        assert_eq!(words[2..], ["0", planned], "{variables}");
        planned.to_owned()
    };
    let placed: BTreeSet<String> = output.lines().iter().map(check).collect();
    assert_eq!(placed.len(), output.lines().len(), "{variables}");
    placed
}

fn shown_under(node: &TreeNode, variables: &str) -> BTreeSet<String> {
    let output = node.run(&format!("{variables} devices")).ok();
    output.stdout.split_whitespace().skip(2).map(String::from).collect()
}

#[test]
#[ignore = "make test-apps"]
fn hip_shows_each_rank_its_planned_gpu_under_every_observed_mask() {
    let whole = require!(amd_node(MI210), "root, HIP and GPURUN_CORPUS");
    let (fewer, divided) = (amd_node(MI210).unwrap(), amd_node(MI300X).unwrap());
    fewer.sh("rm tree/dev/dri/renderD1{28,29,31}").ok();
    let table =
        std::fs::read_to_string(corpus().unwrap().join("sysfs/amd-masks-observed.tsv")).unwrap();
    for row in table.lines().skip(1) {
        let [tree, _, settings, ..] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        // That capture of partitions is not among ours, so a card of the other stands in.
        let settings =
            settings.replace("084cafeae17e7696", "e3aa140f9a5f9e31").replace(", ", ",\\ ");
        let node = match tree {
            "mi210x8" => &whole,
            "mi308x8-cpx" => &divided,
            _ => &fewer,
        };
        let values: Vec<&str> =
            settings.split(' ').filter_map(|word| Some(word.split_once('=')?.1)).collect();
        let is_repeated =
            settings.starts_with("ROCR") && values.len() == 2 && values[0] == values[1];
        let meant = if is_repeated { settings.split(' ').next().unwrap() } else { &settings };
        assert_eq!(placed_under(node, &settings), shown_under(node, meant), "{row}");
    }
}

#[test]
#[ignore = "make test-apps"]
fn hip_shows_several_gpus_in_the_order_that_was_asked_for() {
    let node = require!(amd_node(MI210), "root, HIP and GPURUN_CORPUS");
    let all = addresses(&node);
    for (options, device, shown) in [
        ("-g 2 --gpu-ids 1,6", 0, &[1, 6][..]),
        ("--gpu-ids 1,6 --map-gpu 6 --expose first", 0, &[6, 1]),
        ("--gpu-ids 2,3 --map-gpu 2 --expose all", 1, &[3, 2]),
        ("--gpu-ids 5 --ids uuid", 0, &[5]),
        ("--gpu-ids 5 --unset ROCR_VISIBLE_DEVICES", 0, &[5]),
        ("-g 0", -1, &[]),
    ] {
        let expected: String = shown.iter().map(|&gpu| format!(" {}", all[gpu])).collect();
        let output = node.run(&format!("gpurun -q {options} devices")).ok();
        assert_eq!(output.stdout, format!("0 {device}{expected}\n"), "{options}");
    }
    node.run("gpurun doctor").ok().prints(&["8 AMD GPUs", "No fault"]);
}

#[test]
#[ignore = "make test-apps"]
fn the_library_gives_a_running_program_hips_own_number() {
    let mut node = require!(amd_node(MI210), "root, HIP and GPURUN_CORPUS");
    install_python_package(&node);
    node.setup += "export PYTHONPATH=. LD_LIBRARY_PATH=$ROCM_PATH/lib\n";
    let attach = |variables: &str, words: &str| {
        node.run(&format!("{variables} python3 {:?} {words}", repo("tests/programs/hip_attach.py")))
    };
    attach("", "started").ok().prints(&["2 1 8 0000:43:00.0"]);
    attach("HIP_VISIBLE_DEVICES=4,0,1", "").ok().prints(&["2 2 3 0000:43:00.0"]);
    attach("", "set_mask").ok().prints(&["2 0 1 0000:43:00.0"]);
    attach("HIP_VISIBLE_DEVICES=4,0,1", "set_mask").ok().prints(&["2 0 1 0000:43:00.0"]);
    let astray = attach("gpurun -q -g 2 --gpu-ids 4,6 env -u ROCR_VISIBLE_DEVICES", "").exits(1);
    assert!(astray.stderr.contains("was unset inside a job"), "{astray}");
    let late = attach("", "started set_mask").exits(1);
    assert!(late.stderr.contains("HIP has started in this process"), "{late}");
}

#[test]
#[ignore = "make test-apps"]
fn rocm_smi_agrees_with_gpurun_topo() {
    let smi = require!(app("rocm-smi/bin/rocm-smi"), "rocm-smi");
    let node = require!(amd_node(MI210), "root, HIP and GPURUN_CORPUS");
    let listing = "--showbus --showuniqueid --showmeminfo vram --showuse --showtoponuma --csv";
    let table = node.run(&format!("{smi:?} {listing}")).ok().stdout.to_lowercase();
    let rows: Vec<Vec<&str>> = table
        .lines()
        .filter(|line| !line.is_empty())
        .map(|line| line.split(',').collect())
        .collect();
    let column = |title: &str| {
        let place =
            rows[0].iter().position(|own| own.contains(title)).unwrap_or_else(|| panic!("{table}"));
        rows[1..].iter().map(move |row| row[place])
    };
    let joined = |title| column(title).collect::<Vec<_>>().join(" ");
    assert_eq!(node.field("pci"), joined("pci bus"));
    assert_eq!(node.field("uuid"), joined("unique id").replace("0x", "GPU-"));
    assert_eq!(node.field("numa"), joined("numa affinity"));
    let mib = |bytes: &str| bytes.parse::<u64>().unwrap() >> 20;
    let sizes = column("total memory").zip(column("used memory"));
    let free: Vec<String> =
        sizes.map(|(total, used)| (mib(total) - mib(used)).to_string()).collect();
    assert_eq!(node.field("free_mib"), free.join(" "));
    let busy = node.run("gpurun status --json").ok().json()["gpus"].as_array().unwrap().clone();
    let busy: Vec<String> = busy.iter().map(|gpu| gpu["utilization_percent"].to_string()).collect();
    assert_eq!(busy.join(" "), joined("gpu use"));

    let divided = amd_node(MI300X).unwrap();
    assert_eq!(
        divided.run(&format!("{smi:?} --showbus --csv | grep -c ^card")).ok().lines(),
        ["63"]
    );
    assert_eq!(addresses(&divided).len(), 63);
}

/// The script compares the cards and the links. No kernel can run, so HIP is a stand-in here.
#[test]
#[ignore = "make test-apps"]
fn the_test_script_covers_amd() {
    let smi = require!(app("rocm-smi/bin"), "rocm-smi");
    let node = require!(amd_node(MI210), "root, HIP and GPURUN_CORPUS");
    let in_kernels_order = node.run("devices | cut -d' ' -f3- | tr ' ' ,").ok().stdout;
    let node = node.with_standin_hip(in_kernels_order.trim());
    let output = node.run(&format!("PATH=$PATH:{smi:?} {:?} 3 1", repo("tests/test-gpu.sh"))).ok();
    assert_eq!(output.stdout.matches("| ok ").count(), 8, "{output}");
}

#[test]
#[ignore = "make test-apps"]
fn hiprtc_compiles_the_kernel() {
    let node = require!(amd_node(MI300X), "root, HIP and GPURUN_CORPUS");
    let compile = built_with("hiprtc_compile.c", &app("hip").unwrap(), "hiprtc");
    for architecture in ["gfx90a", "gfx942", "gfx1100"] {
        let kernel = repo("src/gpu/amd/kernel.hip");
        node.sh(&format!("{compile} \"$(cat {kernel:?})\" {architecture} | grep -ac scramble.kd"))
            .ok();
    }
    // The check gets past the address and the compiler, to the first thing that a GPU must do.
    let output = node.run(
        "AMD_LOG_LEVEL=3 AMD_LOG_LEVEL_FILE=log gpurun check --gpu-ids 11 --driver-timeout 12s",
    );
    output.exits(1).says(&["the test hung"]);
    node.sh(
        "grep -a 'hiprtcGetCode: Returned HIPRTC_SUCCESS' log* && grep -a hipModuleLoadData log*",
    )
    .ok();
}

/// Six GPU Max cards of two tiles, with `devices` on the `PATH`. The driver knows only COMPOSITE.
fn intel_node() -> Option<TreeNode> {
    root()?;
    Path::new("/usr/lib/x86_64-linux-gnu/libze_intel_gpu.so.1").exists().then_some(())?;
    let mut node = TreeNode::intel(&[0x18, 0x42, 0x6c, 0x98, 0xc2, 0xec].map(IntelCard::on_bus));
    let devices =
        compiled("ze_devices.c", "ze-devices", &["cc", "-Wall", "-Werror", "-lze_loader"]);
    node.sh(&format!("cp {devices} bin/devices")).ok();
    node.setup += "export NEOReadDebugKeys=1 SetCommandStreamReceiver=1 ProductFamilyOverride=pvc \
                   CreateMultipleRootDevices=6 CreateMultipleSubDevices=2 HardwareInfoOverride=8x4x8\n";
    Some(node)
}

#[test]
#[ignore = "make test-apps"]
fn intels_driver_shows_as_many_devices_and_tiles_as_planned() {
    let node = require!(intel_node(), "root and Intel's driver");
    assert_eq!(node.run("gpurun -q -n 12 --launcher local devices").ok().lines(), ["0 1"; 12]);
    for (options, expected) in [
        ("-g 2", "0 2"),
        ("-g 3 --gpu-ids 1-3", "0 1 2"),
        ("--gpu-ids 0,3,11 --map-gpu 11 --expose all", "2 1 1 1"),
        ("-g 0", "-1"),
    ] {
        assert_eq!(
            node.run(&format!("gpurun -q {options} devices")).ok().lines(),
            [expected],
            "{options}"
        );
    }
    // With all that a mask leaves, a rank sees what it would have seen without gpurun.
    for mask in [
        "", "9,2", "2,2", "0.0,0.1", "3.1,1", "9", "-1", "3.2", "x", "1,x", "1, 2", "1,,2", "2x",
        "1.", "1.0.0",
    ] {
        let shown = |start| {
            node.run(&format!("ZE_AFFINITY_MASK='{mask}' {start} devices | cut -s -d' ' -f2-"))
                .stdout
        };
        assert_eq!(shown("gpurun -g auto"), shown(""), "{mask}");
    }
    node.run("gpurun doctor").ok().prints(&["12 Intel GPUs, which are the tiles of 6 cards"]);
    let flat = node.run("ZE_FLAT_DEVICE_HIERARCHY=FLAT gpurun doctor").exits(1);
    flat.prints(&["it shows 6 devices, and gpurun expects 12"]);
}

#[test]
#[ignore = "make test-apps"]
fn the_spirv_kernel_gives_the_right_values_and_intels_driver_takes_it() {
    let pocl = require!(app("pocl"), "pocl");
    let node = require!(intel_node(), "root and Intel's driver");
    let (run, kernel) =
        (built_with("run_spirv.c", &pocl, "OpenCL"), repo("src/gpu/intel/kernel.spv"));
    let output =
        node.sh(&format!("OCL_ICD_VENDORS={pocl:?}/etc/OpenCL/vendors {run} <{kernel:?}")).ok();
    let scrambled = |index: u32| {
        (0..32).fold(3 * index, |value, _| value.wrapping_mul(1_664_525).wrapping_add(index))
    };
    let expected: String = (0..1024).map(|index| format!("{}\n", scrambled(index))).collect();
    assert_eq!(output.stdout, expected);

    // The driver accepts every call and compiles the kernel. Its simulation copies nothing.
    node.run("gpurun check --gpu-ids 3").exits(1).says(&["data came back from the GPU changed"]);
}

#[test]
#[ignore = "make test-apps"]
fn the_library_sets_intels_mask_only_before_the_driver_starts() {
    let node = require!(intel_node(), "root and Intel's driver");
    install_python_package(&node);
    let attach = |words| {
        node.run(&format!("PYTHONPATH=. python3 {:?} {words}", repo("tests/programs/ze_attach.py")))
    };
    assert_eq!(attach("").ok().lines(), ["0 2.1 ()"]);
    let late = attach("started").exits(1);
    assert!(late.stderr.contains("Level Zero has started in this process"), "{late}");
}
