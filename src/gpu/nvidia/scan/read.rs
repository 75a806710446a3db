//! Reading the GPUs of one device view, with what CUDA will make of them.

use super::Probe;
use crate::gpu::inventory::{Inventory, MpsCaveat, Purpose, ScanRequest};
use crate::gpu::nvidia::DriverError;
use crate::gpu::nvidia::cuda::CudaDevice;
use crate::gpu::nvidia::mps::{NO_MPS, PIPE_VARIABLE, Running};
use crate::node::Uuid;
use crate::options::{MpsChoice, Settings};
use crate::sys::command::quote;
use crate::sys::user_name;

/// Asks the driver for this process's GPUs; for CUDA's order too if a mask depends on it.
pub fn read_gpus(request: &ScanRequest) -> Result<Inventory, DriverError> {
    let ScanRequest { env, settings, needs, purpose, .. } = *request;
    let probe = Probe {
        opens_exclusive: purpose == Purpose::Launch,
        links: needs.links,
        ..Probe::new(env, settings)
    };
    let mut inventory = probe.inventory()?;
    if settings.cpu_fallback {
        probe.rule_out_broken_cuda(&inventory)?;
    }
    if let Some(daemon) = Running::find(env) {
        add_daemon(&daemon, &probe, settings, purpose, &mut inventory)?;
    }
    let is_unasked = matches!(inventory.mps_caveat, Some(MpsCaveat::Unasked(_)));
    if needs.order && inventory.served.is_none() {
        probe.add_cuda_order(&mut inventory)?;
    }
    if is_unasked {
        let all = || inventory.gpus.iter().filter_map(|gpu| gpu.uuid.clone()).collect();
        inventory.served = Some(inventory.fastest_first.clone().unwrap_or_else(all));
    }
    Ok(inventory)
}

/// Learns which GPUs a running daemon serves, or why the job cannot use it.
fn add_daemon(
    daemon: &Running,
    probe: &Probe,
    settings: &Settings,
    purpose: Purpose,
    inventory: &mut Inventory,
) -> Result<(), DriverError> {
    let (helper, shim) = (&probe.helper, inventory.shim.as_ref());
    let name = format!("the MPS daemon at {}", quote(&daemon.folder));
    if !daemon.admits_us() {
        let why = format!("{name} belongs to {}, and refuses other users", user_name(daemon.owner));
        inventory.mps_caveat = Some(MpsCaveat::Unusable(why));
        return Ok(());
    }
    if purpose == Purpose::Look {
        let chosen = daemon.device_variables();
        let served = chosen.and_then(|variables| helper.cuda_devices_with(shim, &variables).ok());
        inventory.served = served.map(uuids);
        if inventory.served.is_none() {
            inventory.mps_caveat = Some(MpsCaveat::Unasked(format!("only a real run asks {name}")));
        }
        return Ok(());
    }
    match helper.cuda_devices_with(shim, &[(PIPE_VARIABLE, daemon.folder.clone().into())]) {
        Ok(devices) => inventory.served = Some(uuids(devices)),
        Err(DriverError::TimedOut(limit)) if daemon.owner != crate::sys::uid() => {
            let why = format!(
                "{name} has not answered in {limit:?}, and the program will wait for it too. It may be serving another user"
            );
            inventory.mps_caveat = Some(MpsCaveat::Unasked(why));
        }
        Err(error) => {
            probe.rule_out_broken_cuda(inventory)?;
            let why = format!("CUDA cannot use {name} ({})", error.cause());
            if settings.mps == MpsChoice::Off {
                return Err(DriverError::Other(format!(
                    "{why}; add --mps to start MPS inside the job, or set {PIPE_VARIABLE}={NO_MPS} to run without it"
                )));
            }
            inventory.mps_caveat = Some(MpsCaveat::Unusable(why));
        }
    }
    Ok(())
}

fn uuids(devices: Vec<CudaDevice>) -> Vec<Uuid> {
    devices.into_iter().map(|device| device.uuid).collect()
}
