//! The choice of a vendor, what only NVIDIA has, and the other vendors' node files.

use gpurun::internal::node::file;

use crate::support::*;

#[test]
fn nvidia_comes_first_and_looks_at_no_other_vendors_files() {
    require!(root(), "root");
    let node = TreeNode::beside_nvidia(1);
    node.add_amd(&[0x03, 0x43].map(AmdCard::on_bus));
    node.add_intel(&IntelCard::on_bus(0x18));
    let output = node
        .run("strace -f -e trace=file -o calls gpurun env")
        .ok()
        .prints(&["CUDA_VISIBLE_DEVICES=0"]);
    assert!(!output.stdout.contains("ROCR_") && !output.stdout.contains("ZE_"), "{output}");
    let calls = node.read("calls");
    assert!(
        calls.contains("libnvidia-ml")
            && !calls.contains("kfd")
            && !calls.contains("/sys/class/drm")
    );

    node.run("gpurun --vendor amd printenv ROCR_VISIBLE_DEVICES").ok().prints(&["0"]);
    node.run("gpurun --vendor intel gpurun topo").ok().prints(&["2 GPUs (Intel)"]);
    for command in ["--cpu-fallback true", "topo", "status"] {
        node.run(&format!("GPURUN_VENDOR=matrox gpurun {command}"))
            .refuses(2, &["GPURUN_VENDOR=matrox", "intel"]);
    }
    node.run("GPURUN_VENDOR=matrox gpurun doctor").prints(&["GPURUN_VENDOR names no vendor"]);
    node.run("gpurun doctor").prints(&["a GPU of AMD, which only --vendor amd uses"]);
    node.run("gpurun topo --vendor intel").ok().prints(&["2 GPUs (Intel)"]);
    node.run("gpurun --vendor matrox true").exits(2).says(&["nvidia", "amd", "intel"]);
}

#[test]
fn without_nvidia_the_vendor_with_the_most_memory_is_used() {
    require!(root(), "root");
    let node = TreeNode::amd(&[AmdCard::on_bus(0x03)]);
    node.add_intel(&IntelCard::on_bus(0x18));
    assert_eq!(node.field("vendor"), "intel intel");
    node.write_pci("0000:03:00.0", "mem_info_vram_total", 192u64 << 30);
    assert_eq!(node.field("vendor"), "amd");
    node.run("gpurun --vendor nvidia true").refuses(125, &["no NVIDIA driver"]);
    TreeNode::empty().run("gpurun --vendor amd true").refuses(125, &["the kernel has no AMD GPU"]);
}

#[test]
fn a_processors_graphics_do_not_hide_that_nvidias_driver_is_down() {
    require!(root(), "root");
    let node = TreeNode::amd(&[AmdCard { vram_mib: 512, ..AmdCard::on_bus(0x0e) }]);
    node.write("tree/sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de");
    node.write("tree/sys/bus/pci/devices/0000:01:00.0/class", "0x030000");
    node.run("gpurun doctor").exits(1).prints(&["the NVIDIA kernel module is not loaded"]);
    node.add_intel(&IntelCard::on_bus(0x18));
    node.run("gpurun true")
        .ok()
        .says(&["NVIDIA GPUs too, but their driver does not work", "Intel's"]);
}

#[test]
fn mps_and_the_shim_are_refused_by_name() {
    require!(root(), "root");
    let node = TreeNode::amd(&[AmdCard::on_bus(0x03)]);
    node.run("gpurun --mps true").refuses(125, &["--mps: MPS is only for NVIDIA GPUs", "AMD's"]);
    node.run("gpurun --shim-from /tmp true")
        .refuses(125, &["--shim-from repairs only NVIDIA's driver"]);
    node.run("gpurun shim").refuses(125, &["the shim repairs only NVIDIA's driver"]);
    node.run("gpurun --mps=auto true").ok().silent();
    let plan = node.run("gpurun plan -n 2").ok();
    assert!(!plan.stdout.contains("mps"), "{plan}");
}

#[test]
fn a_sweeps_run_on_the_cpu_sees_no_gpu_of_any_vendor() {
    require!(root(), "root");
    for node in
        [TreeNode::amd(&[AmdCard::on_bus(0x03)]), TreeNode::intel(&[IntelCard::on_bus(0x18)])]
    {
        node.run(
            "gpurun tune -q --with-cpu -n 1 --repeats 1 sh -c 'echo $GPURUN_DEVICE >>devices'",
        )
        .ok();
        let devices = node.read("devices");
        assert!(devices.contains("-1") && devices.contains('0'), "{devices}");
    }
}

#[test]
fn a_job_on_a_saved_node_uses_one_vendor() {
    let env = TestEnv::new(0);
    let file = repo("tests/fixtures/mixed-vendors.xml");
    let masks = "sh -c 'echo $GPURUN_GPU cuda=$CUDA_VISIBLE_DEVICES rocr=$ROCR_VISIBLE_DEVICES'";
    let run =
        |options: &str| env.sh(&format!("gpurun -q --topology {file:?} -g auto {options} {masks}"));
    assert_eq!(run("").ok().lines(), ["0,2 cuda=0,1 rocr="]);
    assert_eq!(run("--vendor amd").ok().lines(), ["3 cuda=0 rocr=0"]);
    run("--gpu-ids 1").refuses(2, &["a GPU of Intel", "--vendor intel"]);
    env.sh(&format!("gpurun plan -n 1 --topology {file:?}"))
        .ok()
        .prints(&["only for --vendor amd"]);
}

#[test]
fn parts_in_toml_are_numbered_or_refused_if_they_clash() {
    let parts = |text: &str| {
        let node = file::parse(text).map_err(|fault| fault.to_string())?;
        assert_eq!(file::parse(&file::to_toml(&node).unwrap()).unwrap().gpus, node.gpus);
        Ok::<_, String>(node.gpus.iter().map(|gpu| gpu.part).collect::<Vec<_>>())
    };
    let gpu = "[[gpu]]\nvendor = 'amd'\npci = '05:00.0'\nuuid = 'GPU-aa'\n";
    assert_eq!(parts(gpu), Ok(vec![None]));
    assert_eq!(parts(&format!("{gpu}{gpu}{gpu}part = 5\n")), Ok(vec![Some(0), Some(1), Some(5)]));
    assert!(parts(&format!("{gpu}{gpu}part = 0\n")).unwrap_err().contains("list each part once"));
    assert!(parts("[[gpu]]\npart = 1\n").unwrap_err().contains("add the vendor"));
}

#[test]
fn hwloc_files_give_every_partition_and_tile() {
    let (env, corpus) = (TestEnv::new(0), require!(corpus(), "GPURUN_CORPUS"));
    let parts = |text: &str| {
        let gpus = file::parse(text).unwrap().gpus;
        gpus.iter()
            .map(|gpu| gpu.part.map_or("-".into(), |part| part.to_string()))
            .collect::<String>()
    };
    let text = |name: &str| std::fs::read_to_string(corpus.join("field").join(name)).unwrap();
    assert_eq!(parts(&text("flux-tuolumne-spx.xml")), "----");
    assert_eq!(parts(&text("pmix-max1550-flat.xml")), "01".repeat(4));
    assert_eq!(parts(&text("pmix-max1550-composite.xml")), "01".repeat(4));
    let mut cpx = text("flux-tuolumne-cpx.xml");
    assert_eq!(parts(&cpx), "012345".repeat(4));

    env.write("cpx.xml", &cpx);
    let show = "sh -c 'echo $ROCR_VISIBLE_DEVICES $GPURUN_NUMA $GPURUN_NIC'";
    let output =
        env.sh(&format!("gpurun -n 24 --launcher local --topology cpx.xml {show} | sort -n")).ok();
    let expected: Vec<String> = (0..24).map(|gpu| format!("{gpu} {0} cxi{0}", gpu / 6)).collect();
    assert_eq!(output.stdout.lines().collect::<Vec<_>>(), expected);
    let gres = env.sh("gpurun topo --gres-conf --topology cpx.xml").ok();
    assert_eq!(gres.stdout.matches("File=/dev/dri/renderD").count(), 24);

    // The same node in TPX mode.
    for gpu in (0..24).filter(|gpu| gpu % 6 >= 3) {
        cpx = cpx.replace(&format!("name=\"rsmi{gpu}\""), "name=\"other\"");
    }
    assert_eq!(parts(&cpx), "012".repeat(4));
}

#[test]
fn the_test_script_covers_intel() {
    require!(root(), "root");
    let node = TreeNode::intel(&[IntelCard::on_bus(0x18)])
        .with_standin_level_zero("18 0 65536 65000 0\n18 1 65536 65000 0\n");
    node.script("bin/xpu-smi", "echo '| PCI BDF Address: 0000:18:00.0 |'");
    let output = node.run(&format!("{:?} 3 1", repo("tests/test-gpu.sh"))).ok();
    let output = output.prints(&["2 x Intel GPU Max", "free memory is known for 2 of 2 GPUs"]);
    assert_eq!(output.stdout.matches("| ok ").count(), 7, "{output}");
}
