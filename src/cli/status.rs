//! `gpurun status`: each GPU's memory, utilisation, processes and claims.

use serde_json::{Value, json};

use super::args::StatusArgs;
use super::output;
use super::show::{columns, known, titles};
use crate::broker::{Held, Store, Users};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::node::{Gpu, GpuProcess};
use crate::sys::process::Process;
use crate::sys::{Env, user_name};

pub fn run(env: &Env, args: &StatusArgs) -> Result<u8, Fault> {
    let node_view = NodeView::look(env, &args.driver.settings())?;
    if let Some(error) = node_view.own().error() {
        return Err(Fault::failed(format!("no GPU: {error}; gpurun doctor says more")));
    }
    crate::gpu::nvidia::mps::sweep();
    let mut store = Store::open(env);
    let status = Status {
        claims: store.claims(),
        users: Users::of(&node_view.node),
        gpus: &node_view.node.gpus,
    };
    let warnings = [node_view.node.warnings.clone(), store.warnings].concat();
    if args.common.json {
        let gpus: Vec<Value> = (0..status.gpus.len()).map(|index| status.json(index)).collect();
        output::json(
            &json!({"format": 1, "node": node_view.node.name, "gpus": gpus, "warnings": warnings}),
        )?;
    } else {
        output::out(&status.table())?;
        output::warn(if args.common.quiet { &[] } else { &warnings });
    }
    Ok(0)
}

struct Status<'a> {
    gpus: &'a [Gpu],
    claims: Vec<Held>,
    users: Users,
}

/// A process's user and name, as far as `/proc` shows them.
fn describe(pid: u32) -> (Option<String>, Option<String>) {
    let process = Process::read(pid);
    (
        process.as_ref().and_then(Process::user),
        process.map(|process| process.name.escape_debug().to_string()),
    )
}

/// A GPU's processes, if the driver lists them.
fn listed(gpu: &Gpu) -> Option<&[GpuProcess]> {
    gpu.unlisted.is_none().then_some(&gpu.processes)
}

impl Status<'_> {
    fn claims_on(&self, index: usize) -> impl Iterator<Item = &Held> {
        self.claims.iter().filter(move |held| held.claim.is_on(&self.gpus[index]))
    }

    fn table(&self) -> String {
        let mut summary =
            vec![titles(["GPU", "Name", "Free", "Total", "Busy", "Processes", "Claims"])];
        let mut details =
            vec![titles(["GPU", "What", "PID", "User", "Program", "Uses", "Asked for", "CPUs"])];
        for (index, gpu) in self.gpus.iter().enumerate() {
            let busy = known(gpu.busy.map(|percent| format!("{percent}%")));
            let counts =
                [known(listed(gpu).map(<[_]>::len)), self.claims_on(index).count().to_string()];
            summary.push(
                [
                    &[
                        index.to_string(),
                        known(gpu.name.as_ref()),
                        known(gpu.free),
                        known(gpu.total),
                        busy,
                    ][..],
                    &counts,
                ]
                .concat(),
            );
            for GpuProcess { pid, used } in &gpu.processes {
                let (user, program) = describe(*pid);
                details.push(vec![
                    index.to_string(),
                    "process".into(),
                    pid.to_string(),
                    known(user),
                    known(program),
                    known(*used),
                ]);
            }
            for Held { claim, uid, .. } in self.claims_on(index) {
                let pid = claim.process.pid;
                let used =
                    self.users.used(index, claim).map_or("not yet".into(), |used| used.to_string());
                let asked = [known(claim.need_mib), known(claim.cpus.as_ref())];
                details.push(
                    [
                        &[
                            index.to_string(),
                            "claim".into(),
                            pid.to_string(),
                            user_name(*uid),
                            known(describe(pid).1),
                            used,
                        ][..],
                        &asked,
                    ]
                    .concat(),
                );
            }
        }
        if details.len() == 1 {
            columns(&summary)
        } else {
            format!("{}\n{}", columns(&summary), columns(&details))
        }
    }

    fn json(&self, index: usize) -> Value {
        let gpu = &self.gpus[index];
        let process = |process: &GpuProcess| {
            let (user, program) = describe(process.pid);
            json!({"pid": process.pid, "user": user, "program": program, "used_mib": process.used})
        };
        let claim = |Held { claim, uid, .. }: &Held| {
            json!({
                "pid": claim.process.pid, "uid": uid, "user": user_name(*uid), "program": describe(claim.process.pid).1,
                "need_mib": claim.need_mib, "used_mib": self.users.used(index, claim), "cpus": claim.cpus,
            })
        };
        json!({
            "index": index, "uuid": gpu.uuid, "name": gpu.name, "free_mib": gpu.free, "total_mib": gpu.total,
            "utilization_percent": gpu.busy, "mode": gpu.mode,
            "processes": listed(gpu).map(|all| all.iter().map(process).collect::<Vec<_>>()),
            "claims": self.claims_on(index).map(claim).collect::<Vec<_>>(),
        })
    }
}
