//! A real two-node Slurm cluster for one test.

use gpurun::sys::command::quote;

use super::run::Ran;
use super::{Bed, repo, uuid};

pub struct Cluster {
    pub bed: Bed,
}

impl Cluster {
    /// `options` are variables for `tests/rigs/slurm-cluster.sh`. Each node has the bed's GPUs.
    pub fn up(bed: Bed, options: &str) -> Cluster {
        bed.change_on("n2", |machine| {
            (16..).zip(&mut machine.gpus).for_each(|(i, card)| card.uuid = uuid(i))
        });
        let cluster = Cluster { bed };
        cluster
            .bed
            .sh(&format!(
                "{options} {} up slurm </dev/null >up.log 2>&1 || {{ cat up.log; exit 1; }}",
                rig()
            ))
            .ok();
        cluster
    }

    /// Runs a script on the login node, which has no GPU.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Ran {
        self.on("ctl", script)
    }

    #[track_caller]
    pub fn on(&self, host: &str, script: &str) -> Ran {
        self.bed.sh(&format!("timeout 200 {} exec slurm {host} bash -c {}", rig(), quote(script)))
    }

    /// Runs `body` as a batch script, and gives back its status and output.
    #[track_caller]
    pub fn batch(&self, options: &str, body: &str) -> Ran {
        self.bed.script("job.sh", body);
        self.submit(&format!("{options} job.sh"))
    }

    #[track_caller]
    pub fn submit(&self, arguments: &str) -> Ran {
        // sbatch --wait polls too slowly.
        self.sh(&format!(
            r#"job=$(sbatch --parsable -o job.out -e job.err {arguments}) || exit
               while [ -n "$(squeue -h -j $job)" ]; do sleep 0.1; done
               cat job.out; cat job.err >&2
               exit $(scontrol show job $job | sed -n 's/.* ExitCode=\([0-9]*\).*/\1/p')"#
        ))
    }
}

fn rig() -> String {
    quote(repo("tests/rigs/slurm-cluster.sh"))
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.bed.sh(&format!("{} down slurm", rig()));
    }
}
