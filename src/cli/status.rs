//! `gpurun status`: each GPU's memory, utilisation, processes and claims.

use super::args::StatusArgs;
use super::output;
use super::show::status::{ClaimStatus, GpuStatus, ProcessStatus, StatusDocument};
use crate::broker::{ClaimedJob, Store, Users};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::node::{GpuIndex, GpuProcess, Node};
use crate::sys::process::Process;
use crate::sys::{Env, user_name};

pub fn run(env: &Env, args: &StatusArgs) -> Result<u8, Fault> {
    let node_view = NodeView::look(env, &args.driver.settings())?;
    if let Some(error) = node_view.own().error() {
        return Err(Fault::failed(format!("no GPU: {error}; gpurun doctor says more")));
    }
    crate::gpu::nvidia::mps::sweep();
    let node = &node_view.node;
    let mut store = Store::open(env);
    let (claims, users) = (store.jobs(), Users::of(node));
    let gpus = node.gpu_indices().map(|index| gpu_status(node, index, &claims, &users)).collect();
    let warnings = [node.warnings.clone(), store.warnings].concat();
    output::result(&StatusDocument::new(node.name.as_deref(), gpus, warnings), &args.common)?;
    Ok(0)
}

fn gpu_status<'a>(
    node: &'a Node,
    index: GpuIndex,
    claims: &'a [ClaimedJob],
    users: &Users,
) -> GpuStatus<'a> {
    let gpu = node.gpu(index);
    let processes = gpu.processes.iter().map(process_status).collect();
    let claims_on_it = claims
        .iter()
        .flat_map(|job| job.claims.iter().map(move |claim| (claim, &job.uid)))
        .filter(|(claim, _)| claim.is_on(gpu));
    let claims = claims_on_it.map(|(claim, uid)| ClaimStatus {
        pid: claim.process.pid,
        uid: *uid,
        user: user_name(*uid),
        program: Process::read(claim.process.pid).as_ref().map(program),
        need_mib: claim.need_mib,
        used_mib: users.used(index, claim),
        cpus: claim.cpus.as_ref(),
    });
    GpuStatus {
        index,
        uuid: gpu.uuid.as_ref(),
        name: gpu.name.as_deref(),
        free_mib: gpu.free,
        total_mib: gpu.total,
        utilization_percent: gpu.busy,
        mode: gpu.mode,
        processes: gpu.unlisted.is_none().then_some(processes),
        claims: claims.collect(),
    }
}

fn process_status(&GpuProcess { pid, used }: &GpuProcess) -> ProcessStatus {
    let process = Process::read(pid);
    ProcessStatus {
        pid,
        user: process.as_ref().and_then(Process::user),
        program: process.as_ref().map(program),
        used_mib: used,
    }
}

/// Anyone can name a process, so its name must not reach the terminal as it is.
fn program(process: &Process) -> String {
    process.name.escape_debug().to_string()
}
