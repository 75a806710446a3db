//! A node without NVIDIA's driver, whose `/sys` and `/dev` are folders of the test. Needs root.

use std::collections::HashMap;
use std::fs;
use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpurun::internal::sys::command::quote;
use gpurun::internal::sys::list_dir;

use super::{Output, TestEnv, made_once, repo};

const KFD: &str = "tree/sys/devices/virtual/kfd/kfd";
const FIRST_MINOR: usize = 128;
/// A KFD node's `gpu_id` is its number plus this.
const FIRST_ID: usize = 1000;

/// One of AMD's cards.
#[derive(Clone)]
pub struct AmdCard {
    pub domain: u32,
    pub bus: u32,
    /// More than one for a card that is partitioned.
    pub partitions: u32,
    pub unique_id: u64,
    pub numa: i32,
    pub cpus: &'static str,
    /// The card's own memory, and what is used of it.
    pub vram_mib: u64,
    pub used_mib: u64,
    /// What KFD offers on each partition.
    pub offered_mib: u64,
}

impl AmdCard {
    /// An idle MI210.
    pub fn on_bus(bus: u32) -> AmdCard {
        AmdCard {
            domain: 0,
            bus,
            partitions: 1,
            unique_id: 0xabc0_0000_0000_0000 + (u64::from(bus) << 44),
            numa: 0,
            cpus: "0-1",
            vram_mib: 65520,
            used_mib: 10,
            offered_mib: 65520,
        }
    }

    fn address(&self) -> String {
        format!("{:04x}:{:02x}:00.0", self.domain, self.bus)
    }
}

/// One of Intel's cards, under Intel's own i915.
#[derive(Clone)]
pub struct IntelCard {
    pub address: String,
    pub tiles: u32,
    pub numa: i32,
    pub cpus: &'static str,
}

impl IntelCard {
    /// A GPU Max 1550.
    pub fn on_bus(bus: u32) -> IntelCard {
        IntelCard { address: format!("0000:{bus:02x}:00.0"), tiles: 2, numa: 0, cpus: "0-1" }
    }
}

pub struct TreeNode {
    env: TestEnv,
    /// Lines of shell that come before each command.
    pub setup: String,
}

impl Deref for TreeNode {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.env
    }
}

impl TreeNode {
    /// Without any GPU.
    pub fn empty() -> TreeNode {
        let node = TreeNode::beside_nvidia(0);
        node.env.sh("rm lib/*").ok();
        node
    }

    /// With so many GPUs of the stand-in for NVIDIA's driver.
    pub fn beside_nvidia(gpus: usize) -> TreeNode {
        let env = TestEnv::new(gpus);
        env.sh("mkdir -p tree/dev/dri tree/sys/class/drm tree/sys/bus/pci/devices").ok();
        TreeNode { env, setup: String::new() }
    }

    /// With these cards, in KFD's order.
    pub fn amd(cards: &[AmdCard]) -> TreeNode {
        let node = TreeNode::empty();
        node.add_amd(cards);
        node
    }

    /// With these cards. Level Zero's loader is that of the machine, if it has one.
    pub fn intel(cards: &[IntelCard]) -> TreeNode {
        let node = TreeNode::empty();
        cards.iter().for_each(|card| node.add_intel(card));
        node
    }

    /// Runs a script on the node.
    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        self.env.sh(&self.wrapped(script))
    }

    /// The command that does so.
    pub fn wrapped(&self, script: &str) -> String {
        let script = quote(format!("{}\n{script}", self.setup));
        format!("{:?} tree bash -c {script}", repo("tests/rigs/with-tree.sh"))
    }

    /// One field of each GPU in `gpurun topo --json`.
    #[track_caller]
    pub fn field(&self, name: &str) -> String {
        let topo = self.run("gpurun topo --json").ok().json();
        let text = |gpu: &serde_json::Value| gpu[name].to_string().replace('"', "");
        topo["gpus"].as_array().unwrap().iter().map(text).collect::<Vec<_>>().join(" ")
    }

    /// Writes a file of the PCI device at `address`.
    pub fn write_pci(&self, address: &str, name: &str, value: impl ToString) {
        self.write(&format!("tree/sys/{}/{name}", pci_folder(address)), value.to_string() + "\n");
    }

    /// Writes a file of KFD.
    pub fn write_kfd(&self, name: &str, value: impl ToString) {
        self.write(&format!("{KFD}/{name}"), value.to_string() + "\n");
    }

    /// Makes a process hold memory on a KFD node.
    pub fn hold_memory(&self, pid: u32, node: usize, mib: u64) {
        self.write_kfd(&format!("proc/{pid}/vram_{}", FIRST_ID + node), mib << 20);
    }

    fn link(&self, link: &str, target: &str) {
        let link = self.path("tree/sys").join(link);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        let _ = symlink(Path::new("/sys").join(target), link);
    }

    fn add_pci(&self, address: &str, id: &str, driver: &str, numa: i32, cpus: &str) {
        let (vendor, device) = id.split_once(':').unwrap();
        let event =
            format!("DRIVER={driver}\nPCI_ID={}\nPCI_SLOT_NAME={address}", id.to_uppercase());
        self.write_pci(address, "uevent", event);
        self.write_pci(address, "vendor", format!("0x{vendor}"));
        self.write_pci(address, "device", format!("0x{device}"));
        self.write_pci(address, "class", "0x038000");
        self.write_pci(address, "numa_node", numa);
        self.write_pci(address, "power/runtime_status", "active");
        self.link(&format!("bus/pci/drivers/{driver}/{address}"), &pci_folder(address));
        self.write_pci(address, "local_cpulist", cpus);
        self.link(&format!("bus/pci/devices/{address}"), &pci_folder(address));
    }

    /// Gives a PCI device a render file, and returns its `cardN` folder.
    fn add_drm(&self, address: &str, minor: usize) -> String {
        let card = format!("class/drm/card{}", minor - FIRST_MINOR);
        for folder in [card.clone(), format!("class/drm/renderD{minor}")] {
            self.link(&format!("{folder}/device"), &pci_folder(address));
        }
        // The files of a card's later partitions belong to no PCI device.
        if !self.path(&format!("tree/sys/{}/drm", pci_folder(address))).exists() {
            self.write_pci(address, &format!("drm/card{}/dev", minor - FIRST_MINOR), "");
            self.write_pci(address, &format!("drm/renderD{minor}/dev"), "");
        }
        self.write(&format!("tree/dev/dri/renderD{minor}"), "");
        format!("tree/sys/{card}")
    }

    fn next_minor(&self) -> usize {
        FIRST_MINOR + list_dir(self.path("tree/dev/dri")).len()
    }

    pub fn add_intel(&self, card: &IntelCard) {
        self.add_pci(&card.address, "8086:0bd6", "i915", card.numa, card.cpus);
        let folder = self.add_drm(&card.address, self.next_minor());
        self.write(
            &format!("{folder}/lmem_total_bytes"),
            (u64::from(card.tiles) << 36).to_string(),
        );
        for tile in 0..card.tiles {
            self.write(&format!("{folder}/gt/gt{tile}/rps_act_freq_mhz"), "1600");
        }
    }

    /// Adds a captured `cardN` folder of Intel's as it is.
    pub fn add_captured_card(&self, capture: &Path) {
        let minor = self.next_minor();
        let card = format!("tree/sys/class/drm/card{}", minor - FIRST_MINOR);
        self.sh(&format!("cp -r {capture:?} {card}")).ok();
        self.link(
            &format!("class/drm/renderD{minor}/device"),
            &format!("{}/device", &card["tree/sys/".len()..]),
        );
        self.write(&format!("tree/dev/dri/renderD{minor}"), "");
    }

    /// Node 0 is the CPU.
    pub fn add_amd(&self, cards: &[AmdCard]) {
        self.write_kfd("topology/nodes/0/properties", "cpu_cores_count 2\nsimd_count 0");
        let partitions =
            cards.iter().flat_map(|card| (0..card.partitions).map(move |part| (card, part)));
        for (node, (card, part)) in (1..).zip(partitions) {
            let minor = self.next_minor();
            let properties = format!(
                "simd_count 416\ngfx_target_version 90010\nlocation_id {}\ndomain {}\ndrm_render_minor {minor}\nunique_id {}",
                card.bus << 8 | part,
                card.domain,
                card.unique_id
            );
            self.write_kfd(&format!("topology/nodes/{node}/properties"), properties);
            self.complete_gpu(node, minor, card);
        }
    }

    /// The files of a GPU besides its node's properties.
    fn complete_gpu(&self, node: usize, minor: usize, card: &AmdCard) {
        let address = card.address();
        self.add_pci(&address, "1002:740f", "amdgpu", card.numa, card.cpus);
        self.add_drm(&address, minor);
        self.write_pci(&address, "unique_id", format!("{:016x}", card.unique_id));
        self.write_pci(&address, "mem_info_vram_total", card.vram_mib << 20);
        self.write_pci(&address, "mem_info_vram_used", card.used_mib << 20);
        self.write_pci(&address, "gpu_busy_percent", card.bus % 7);
        let sensors =
            [("name", "amdgpu"), ("power1_average", "42000000"), ("freq1_input", "1700000000")];
        for (name, value) in sensors {
            self.write_pci(&address, &format!("hwmon/hwmon0/{name}"), value);
        }
        self.write_pci(
            &address,
            "current_compute_partition",
            if card.partitions > 1 { "CPX" } else { "SPX" },
        );
        self.write_kfd(&format!("topology/nodes/{node}/gpu_id"), FIRST_ID + node);
        self.add_memory(node, 1, card.offered_mib);
        self.write("tree/dev/kfd", "");
        self.link("class/kfd/kfd", &KFD["tree/sys/".len()..]);
        fs::create_dir_all(self.path(KFD).join("proc")).unwrap();
    }

    fn add_memory(&self, node: usize, heap_type: u32, mib: u64) {
        let bank = format!(
            "heap_type {heap_type}\nsize_in_bytes {}\nflags 0\nwidth 64\nmem_clk_max 1600",
            mib << 20
        );
        self.write_kfd(&format!("topology/nodes/{node}/mem_banks/0/properties"), bank);
    }

    /// From an archive of a real node's KFD topology, with what such captures leave out. Cards on
    /// buses from 0x80 on are on NUMA node 1, and each uses as many MiB as its bus has as a number.
    pub fn captured_amd(archive: &Path, partitions: u32) -> TreeNode {
        let tree = TreeNode::empty();
        tree.sh(&format!(
            "mkdir -p capture {KFD}/topology && tar -C capture -xzf {archive:?} &&
            mv $(find capture -name nodes) {KFD}/topology"
        ))
        .ok();
        tree.write_kfd("topology/generation_id", 1);
        tree.write_kfd(
            "topology/system_properties",
            "platform_oem 0\nplatform_id 0\nplatform_rev 0",
        );
        tree.write("tree/sys/module/amdgpu/initstate", "live\n");
        for node in 0..list_dir(tree.path(KFD).join("topology/nodes")).len() {
            let text = tree.read(&format!("{KFD}/topology/nodes/{node}/properties"));
            let pairs = text.lines().filter_map(|line| line.split_once(' '));
            let values: HashMap<&str, u64> =
                pairs.map(|(name, value)| (name, value.parse().unwrap())).collect();
            tree.write_kfd(&format!("topology/nodes/{node}/name"), "");
            // The runtime does not start if it finds fewer caches or links than are counted.
            let links =
                list_dir(tree.path(KFD).join(format!("topology/nodes/{node}/p2p_links"))).len();
            let corrected = |line: &str| match line.split(' ').next() {
                Some("caches_count") => "caches_count 0".to_owned(),
                Some("p2p_links_count") => format!("p2p_links_count {links}"),
                _ => line.to_owned(),
            };
            let lines: Vec<String> = text.lines().map(corrected).collect();
            tree.write_kfd(&format!("topology/nodes/{node}/properties"), lines.join("\n"));
            if values["simd_count"] == 0 {
                tree.write_kfd(&format!("topology/nodes/{node}/gpu_id"), 0);
                tree.add_memory(node, 0, 65536);
                continue;
            }
            let bus = values["location_id"] as u32 >> 8;
            let card = AmdCard {
                domain: values["domain"] as u32,
                partitions,
                unique_id: values["unique_id"],
                numa: (bus >= 0x80).into(),
                used_mib: bus.into(),
                offered_mib: 65520 / u64::from(partitions),
                ..AmdCard::on_bus(bus)
            };
            tree.complete_gpu(node, values["drm_render_minor"] as usize, &card);
        }
        tree
    }

    /// Lets `tests/standins/kfd.c` answer for `/dev/kfd`.
    pub fn with_kfd(mut self) -> TreeNode {
        self.setup += &format!("export LD_PRELOAD={:?}\n", standin("kfd.c", "cc"));
        self
    }

    /// Installs the stand-in for HIP, whose devices are at these addresses.
    pub fn with_standin_hip(mut self, addresses: &str) -> TreeNode {
        let library = standin("hip.cpp", "c++");
        self.sh(&format!("cp {library:?} lib/libamdhip64.so.6; cp {library:?} lib/libhiprtc.so.6"))
            .ok();
        self.setup += &format!("export STANDIN_HIP_DEVICES={addresses}\n");
        self
    }

    /// Installs the stand-in for Level Zero, with the lines that describe its tiles. It is its own driver.
    pub fn with_standin_level_zero(mut self, tiles: &str) -> TreeNode {
        let library = standin("level_zero.cpp", "c++");
        self.sh(&format!(
            "cp {library:?} lib/libze_loader.so.1
            {{ cat {library:?}; echo ZE_FLAT_DEVICE_HIERARCHY; }} >lib/libze_intel_gpu.so.1"
        ))
        .ok();
        self.write("tiles", tiles);
        self.setup += &format!("export STANDIN_TILES={:?}\n", self.path("tiles"));
        self
    }
}

/// A device's folder within `/sys`, on a root bus of its own.
fn pci_folder(address: &str) -> String {
    format!("devices/pci{}/{address}", &address[..7])
}

/// One of `tests/standins`, built once as a shared library.
fn standin(source: &str, compiler: &str) -> PathBuf {
    made_once(&source.replace('.', "-"), |path| {
        let mut build = Command::new(compiler);
        build.args([
            "-O1",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-shared",
            "-fPIC",
            "-Iinclude",
            source,
            "-o",
        ]);
        Output::of(build.arg(path).current_dir(repo("tests/standins"))).ok();
    })
}
