//! The recipes of the manual, against the mappings that the sites publish.
//!
//! The commands are taken from the page, and the expected values from the sources that it names.

use gpurun::CpuSet;
use gpurun::internal::node::file;
use serde_json::Value;

use crate::planner::{assignments, pinned};
use crate::support::*;

const PAGE: &str = include_str!("../../docs/recipes.md");

/// One section of the page.
struct Recipe {
    env: TestEnv,
    section: &'static str,
    node: String,
}

impl Recipe {
    fn of(site: &str) -> Recipe {
        let file = format!("examples/sites/{site}.toml");
        let section = PAGE.split("\n## ").find(|section| section.contains(&file)).unwrap();
        Recipe { env: TestEnv::new(0), section, node: repo(&file).display().to_string() }
    }

    /// gpurun's options in the line for a job script; `None` if the section has only a plan.
    fn run_options(&self) -> Option<String> {
        let line = self.section.split_once("```sh\n")?.1.split_once(" ./app\n").unwrap().0;
        let (launcher, options) = line.split_once("gpurun ").unwrap();
        let per_node = launcher.split_once("--ppn ").and_then(|(_, rest)| rest.split(' ').next());
        let count = per_node.map_or(String::new(), |count| format!("-n {count} "));
        Some(count + &options.replace("\\\n", ""))
    }

    /// The options of the plan that is shown. They must be those of the run.
    fn plan_options(&self) -> &str {
        let command = self.section.split_once("$ gpurun plan ").unwrap().1;
        let shown = command.split_once(" --topology").unwrap().0;
        if let Some(options) = self.run_options() {
            assert_eq!(options.split("--set ").next().unwrap().trim(), shown);
        }
        shown
    }

    /// Options that the section's text offers.
    fn variant(&self, options: &'static str) -> &'static str {
        assert!(self.section.contains(&format!("`{options}`")), "{options}");
        options
    }

    fn plan_with(&self, options: &str, node: &str) -> Vec<Value> {
        let plan = self.env.sh(&format!("gpurun plan --json {options} --topology {node:?}"));
        plan.ok().json()["ranks"].as_array().unwrap().clone()
    }

    fn plan(&self) -> Vec<Value> {
        self.plan_with(self.plan_options(), &self.node)
    }

    /// Rehearses the line, and gives each rank's values of the variables in `words`.
    fn variables(&self, words: &str) -> Vec<String> {
        let (options, node) = (self.run_options().unwrap(), &self.node);
        let show = format!("sh -c 'echo $GPURUN_RANK {words}'");
        let output =
            self.env.sh(&format!("gpurun {options} --mpi none --topology {node:?} {show}")).ok();
        output.lines().iter().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
    }

    /// `GPU:CPUS` of each rank, if the launcher has bound the ranks to `masks`.
    fn behind_launcher(&self, masks: &[&str]) -> String {
        assignments(&pinned(&file::load(self.node.as_ref()).unwrap(), masks, |_| {}))
    }
}

/// Each rank as `GPU CPUS NICS MEMBIND`.
fn rows(ranks: &[Value]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let list =
        |value: &Value| value.as_array().unwrap().iter().map(text).collect::<Vec<_>>().join(",");
    let row = |rank: &Value| {
        [list(&rank["gpus"]), text(&rank["cpus"]), list(&rank["nics"]), text(&rank["membind"])]
            .join(" ")
    };
    ranks.iter().map(row).collect()
}

fn each_rank(count: u32, row: impl Fn(u32) -> String) -> Vec<String> {
    (0..count).map(row).collect()
}

/// `count` CPUs from `first` on.
fn run_of(first: u32, count: u32) -> String {
    format!("{first}-{}", first + count - 1)
}

/// The same with their second threads, which are `offset` later.
fn cores_of(first: u32, count: u32, offset: u32) -> String {
    format!("{},{}", run_of(first, count), run_of(first + offset, count))
}

#[test]
fn perlmutter() {
    let recipe = Recipe::of("perlmutter");
    let expected =
        each_rank(4, |gpu| format!("{gpu} {} cxi{gpu} none", cores_of(48 - 16 * gpu, 16, 64)));
    assert_eq!(rows(&recipe.plan()), expected);
    assert_eq!(
        recipe.variables("$CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS $MPICH_OFI_NIC_POLICY"),
        each_rank(4, |gpu| format!("{gpu} 16 GPU"))
    );
    assert_eq!(
        recipe.behind_launcher(&["0-15,64-79", "16-31,80-95", "32-47,96-111", "48-63,112-127"]),
        "3:0-15,64-79 2:16-31,80-95 1:32-47,96-111 0:48-63,112-127"
    );
}

#[test]
fn polaris() {
    let recipe = Recipe::of("polaris");
    // Only GPUs 1 and 3 have an adapter on their NUMA node. The other two get one each.
    assert_eq!(
        rows(&recipe.plan()),
        ["0 24-31 cxi0 none", "1 16-23 cxi1 none", "2 8-15 cxi1 none", "3 0-7 cxi0 none"]
    );
    assert_eq!(
        recipe.variables("$CUDA_VISIBLE_DEVICES $GPURUN_CPUS"),
        ["0 24-31", "1 16-23", "2 8-15", "3 0-7"]
    );
    assert_eq!(
        recipe.behind_launcher(&["0-7", "8-15", "16-23", "24-31"]),
        "3:0-7 2:8-15 1:16-23 0:24-31"
    );
}

#[test]
fn alps() {
    let recipe = Recipe::of("alps");
    let row = |rank| {
        let module = rank / 8;
        format!("{module} {} cxi{module} none", run_of(72 * module + rank % 8 * 8, 8))
    };
    assert_eq!(rows(&recipe.plan()), each_rank(32, row));
    assert!(recipe.plan_options().contains("--mps"));
    assert_eq!(
        recipe.variables("$GPURUN_GPU $GPURUN_NUMA $CUDA_DEVICE_MAX_CONNECTIONS $CUDA_DEVICE_MAX_COPY_CONNECTIONS"),
        each_rank(32, |rank| format!("{0} {0} 8 8", rank / 8))
    );
    assert_eq!(
        rows(&recipe.plan_with("--ranks-per-gpu 1", &recipe.node)),
        each_rank(4, |gpu| format!("{gpu} {} cxi{gpu} none", run_of(72 * gpu, 72)))
    );
}

#[test]
fn juwels_booster() {
    let recipe = Recipe::of("juwels-booster");
    let numa = |rank: u32| [3, 1, 7, 5][rank as usize];
    let row = |rank| format!("{rank} {} mlx5_{rank} strict", cores_of(6 * numa(rank), 6, 48));
    assert_eq!(rows(&recipe.plan()), each_rank(4, row));
    let tuning =
        "ucx ^vader,tcp,openib,smcuda rc_x,mm,cuda_ipc,cuda_copy,gdr_copy n put_zcopy 8192";
    assert_eq!(
        recipe.variables(
            "$CUDA_VISIBLE_DEVICES $GPURUN_NUMA $UCX_NET_DEVICES $OMPI_MCA_pml $OMPI_MCA_btl $UCX_TLS \
             $UCX_MEMTYPE_CACHE $UCX_RNDV_SCHEME $UCX_RNDV_THRESH"
        ),
        each_rank(4, |rank| format!("{rank} {} mlx5_{rank}:1 {tuning}", numa(rank)))
    );
}

#[test]
fn jean_zay() {
    let recipe = Recipe::of("jean-zay");
    let row = |rank| format!("{rank} {} hfi1_{rank} none", run_of(10 * rank, 10));
    assert_eq!(rows(&recipe.plan()), each_rank(4, row));
    assert_eq!(recipe.variables("$CUDA_VISIBLE_DEVICES"), ["0", "1", "2", "3"]);
}

#[test]
fn mlperfs_bindpcie() {
    let recipe = Recipe::of("dgx-1");
    let row = |rank, cpus: String| format!("{rank} {cpus} mlx5_{} strict", rank / 2);
    assert_eq!(rows(&recipe.plan()), each_rank(8, |rank| row(rank, cores_of(5 * rank, 5, 40))));
    let no_smt = format!("{} {}", recipe.plan_options(), recipe.variant("--smt off"));
    assert_eq!(
        rows(&recipe.plan_with(&no_smt, &recipe.node)),
        each_rank(8, |rank| row(rank, run_of(5 * rank, 5)))
    );
    assert_eq!(
        recipe.variables("$CUDA_VISIBLE_DEVICES $GPURUN_DEVICE $GPURUN_NUMA $UCX_NET_DEVICES $OMPI_MCA_btl_openib_if_include"),
        each_rank(8, |rank| format!("0,1,2,3,4,5,6,7 {rank} {} mlx5_{1}:1 mlx5_{1}", rank / 4, rank / 2))
    );
}

#[test]
fn lattice_qcd_on_tursa() {
    let recipe = Recipe::of("tursa");
    // Eight CPUs from 8 P on are the NUMA nodes 2 P and 2 P + 1.
    let row = |rank, pair: u32| format!("{rank} {} mlx5_{rank} interleave", run_of(8 * pair, 8));
    assert_eq!(rows(&recipe.plan()), [row(0, 1), row(1, 0), row(2, 3), row(3, 2)]);
    let maps = recipe.variant("--map-gpu 0-3 --map-cpu 0-7:8-15:16-23:24-31");
    let exact = recipe.plan_with(&recipe.plan_options().replace("-c 8", maps), &recipe.node);
    assert_eq!(rows(&exact), each_rank(4, |rank| row(rank, rank)));
    assert_eq!(
        recipe.variables("$CUDA_VISIBLE_DEVICES $UCX_NET_DEVICES"),
        each_rank(4, |rank| format!("{rank} mlx5_{rank}:1"))
    );
}

#[test]
fn frontier_and_lumi() {
    let recipe = Recipe::of("frontier");
    let first = |gpu: u32| [49, 57, 17, 25, 1, 9, 33, 41][gpu as usize];
    let expected = |cores| {
        each_rank(8, |gpu| format!("{gpu} {} cxi{} none", run_of(first(gpu), cores), gpu / 2))
    };
    assert_eq!(rows(&recipe.plan()), expected(7));
    let hybrid = format!("{} {}", recipe.plan_options(), recipe.variant("-c 6"));
    assert_eq!(rows(&recipe.plan_with(&hybrid, &recipe.node)), expected(6));
    assert_eq!(
        recipe.behind_launcher(&[
            "1-7", "9-15", "17-23", "25-31", "33-39", "41-47", "49-55", "57-63"
        ]),
        "4:1-7 5:9-15 2:17-23 3:25-31 6:33-39 7:41-47 0:49-55 1:57-63"
    );
}

#[test]
fn tuolumne() {
    let row = |apu: u32| {
        let caches = [1, 9, 17].map(|first| run_of(24 * apu + first, 7));
        format!("{apu} {} cxi{apu} none", caches.join(","))
    };
    assert_eq!(rows(&Recipe::of("tuolumne").plan()), each_rank(4, row));
}

#[test]
fn aurora() {
    let bound = "1-8:9-16:17-24:25-32:33-40:41-48:53-60:61-68:69-76:77-84:85-92:93-100".split(':');
    // Six ranks take turns on the four adapters of their socket.
    let row = |(rank, cpus)| format!("{rank} {cpus} cxi{} none", rank / 6 * 4 + rank % 6 % 4);
    assert_eq!(
        rows(&Recipe::of("aurora").plan()),
        (0u32..).zip(bound).map(row).collect::<Vec<_>>()
    );
}

#[test]
fn captures_of_the_real_nodes_give_the_plans_of_their_descriptions() {
    let corpus = require!(corpus(), "GPURUN_CORPUS");
    for (site, capture, has_same_nics) in [
        ("juwels-booster", "field/juwels-booster.xml", true),
        ("frontier", "hwloc/mpibind-eas-tioga.xml", true),
        ("tuolumne", "field/flux-tuolumne-spx.xml", true),
        ("polaris", "smi/10-polaris-markdown-reversed.txt", false),
        ("alps", "smi/21-gh200x4-numa-lists.txt", false),
    ] {
        let recipe = Recipe::of(site);
        let real = recipe.plan_with(recipe.plan_options(), corpus.join(capture).to_str().unwrap());
        let described = recipe.plan();
        assert_eq!(real.len(), described.len(), "{site}");
        for (real, described) in real.iter().zip(described) {
            for field in ["gpus", "cpus", "numa"] {
                assert_eq!(real[field], described[field], "{site}");
            }
            assert!(!has_same_nics || real["nics"] == described["nics"], "{site}");
        }
    }
}

#[test]
fn every_site_file_has_a_recipe_and_no_gap_in_its_cpus() {
    for path in gpurun::internal::sys::list_dir(repo("examples/sites")) {
        let node = file::load(&path).unwrap();
        assert!(PAGE.contains(&format!("examples/sites/{}.toml", node.name.as_ref().unwrap())));
        assert_eq!(node.cpus(), (0..node.cpus().len()).collect::<CpuSet>(), "{path:?}");
    }
}
